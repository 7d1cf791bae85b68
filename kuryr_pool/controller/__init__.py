"""kuryr-k8s-controller: it keeps the pools, and gives their ports to pods."""
