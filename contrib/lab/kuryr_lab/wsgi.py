"""Loads the OpenStack application that LAB_WSGI_MODULE names. Run by uWSGI, not imported by the lab."""

import gc
import importlib
import os

# These services spend much of their time scanning objects that live as long as the process.
gc.disable()
application = importlib.import_module(os.environ["LAB_WSGI_MODULE"]).application
if os.environ["LAB_WSGI_MODULE"].startswith("neutron."):
    # Otherwise its first request loads the policy, and one that comes meanwhile is told that nothing exists.
    importlib.import_module("neutron.policy").init()
gc.freeze()
gc.set_threshold(50_000)
gc.enable()
