"""Whether a connection would pass, and which rule decides at each end."""
