"""Small networks without torch: numba kernels, and programs that call them one after another.

A kernel knows no shapes, so it is compiled once and serves every network. `graph` turns a
network into a program, and `acting`, `epochs` and `novelty` are the parts of `KernelEngine`.
"""
