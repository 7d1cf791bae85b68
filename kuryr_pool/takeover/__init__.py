"""Take over the networks and ports of a Kuryr-Kubernetes that has been stopped."""
