"""The Neutron API. The only importer of `openstack`; none of its objects or errors leave this package."""
