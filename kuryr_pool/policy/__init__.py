"""What NetworkPolicy means, apart from nftables and from the Kubernetes API. No I/O."""
