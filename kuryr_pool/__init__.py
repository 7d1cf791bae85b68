"""Pooled OpenStack Neutron ports for Kubernetes pods."""

__version__ = "0.1.0"
