"""What a node has besides its ports: its packet filter, the gateway, the shim and the configuration list."""
