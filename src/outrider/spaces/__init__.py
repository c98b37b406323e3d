"""Observations and actions of any Gymnasium space, as flat arrays."""
