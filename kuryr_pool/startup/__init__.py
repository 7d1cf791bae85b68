"""What the controller, and a command that works without one, find out and check before they act."""
