"""The daemon's dealings with the Kubernetes API and the controller, besides its two watches."""
