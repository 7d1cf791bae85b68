"""What the daemon knows: its ports, its pods, the ADDs that wait, and the records that outlast it."""
