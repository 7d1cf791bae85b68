"""What an operator can ask of the leading controller, and the two ways to ask: a socket and ControllerRequests."""
