"""What the controller and the daemon agree on: values and stored formats, with no I/O."""

API_GROUP = "pool.kuryr.openstack.org"
API_VERSION = f"{API_GROUP}/v1"
