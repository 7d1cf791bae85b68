"""kuryr-pool prepare: make what a cluster needs in Neutron, and print the chart's values."""
