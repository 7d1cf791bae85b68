"""Who uses how many ports, how many more fit, and whether the pools are large enough."""
