"""Every fast path. Each replaces a method of a plain object, and computes the same thing.

Only `switches` is imported from outside, and not at all with `--speed.fast-paths false`.
"""
