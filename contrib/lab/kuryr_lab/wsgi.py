"""Loads the OpenStack application that LAB_WSGI_MODULE names. Run by uWSGI, not imported by the lab."""

import gc
import importlib
import os

# These services spend much of their time scanning objects that live as long as the process.
gc.disable()
application = importlib.import_module(os.environ["LAB_WSGI_MODULE"]).application
gc.freeze()
gc.set_threshold(50_000)
gc.enable()
