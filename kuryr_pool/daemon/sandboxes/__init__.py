"""A sandbox's life: the wait for its ports, its wiring, and its end."""
