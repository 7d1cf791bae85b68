"""PortClaims: one port for one pod at a time, wherever that runs."""
