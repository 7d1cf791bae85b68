"""The node's Open vSwitch, reached through its sockets."""

# The ovs package imports eventlet. The server module must load it first, quietly and without its resolver.
import kuryr_pool.runtime.server  # noqa: F401
