"""Simulators that are written as plain Python functions, and compiled with numba."""
