"""The node's own port on the pod network, through which stock kube-proxy serves pods."""
