"""The real controller and a real API server, with the nodes and Neutron simulated."""
