"""kuryr-daemon: parks a node's ports and wires them into pods."""
