"""Environments behind one contract. Nothing here imports torch, so subprocesses start quickly."""
