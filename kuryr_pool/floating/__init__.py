"""Floating IPs for pods and PortClaims."""
