"""The shim and its configuration list, which the wheel carries as kuryr_pool.shim for the daemon to install."""
