"""Trying an environment before training on it."""
