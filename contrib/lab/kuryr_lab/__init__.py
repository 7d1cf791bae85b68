"""A real OpenStack and Kubernetes stack on one machine, made of namespaces and plain processes."""
