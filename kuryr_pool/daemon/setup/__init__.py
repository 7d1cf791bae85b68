"""What a node has besides its ports: the gateway, the shim and the configuration list."""
