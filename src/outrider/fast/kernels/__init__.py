"""Networks without torch: numba kernels, and programs that call them one after another.

A kernel knows no shapes, so it is compiled once and serves every network. `graph` turns a
network into a program, `shards` splits its work, and a `team` of threads runs the shards.
`acting`, `epochs` and `novelty` are the parts of `KernelEngine`.
"""
