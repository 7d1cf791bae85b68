"""NetworkPolicy on the node. docs/network-policy.md says what it does, and docs/daemon.md how."""
