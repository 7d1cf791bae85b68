"""Namespaces, links and tracked connections. Nothing here knows of pods or Neutron."""
