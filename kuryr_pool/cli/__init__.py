"""The kuryr-pool command. It imports the Kubernetes and OpenStack clients only when needed: each takes a second."""
