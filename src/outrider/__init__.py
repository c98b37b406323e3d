"""Outrider trains on-policy agents: PPO and VPG, with exploration bonuses."""

import os

import lazy_loader

__version__ = "0.3.0"

# By default torch's idle threads spin for milliseconds, on the cores that the simulators need.
# Much less, and they sleep between two operations. OpenMP reads this when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "50000")

# The names of __init__.pyi, imported on first use: `--help` and subprocesses need no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
