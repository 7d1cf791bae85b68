"""kuryr-pool connectivity: real packets between short-lived pods."""
