"""Pooled OpenStack Neutron ports for Kubernetes pods."""
