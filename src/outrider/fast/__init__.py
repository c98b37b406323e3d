"""The fast engines. Each computes what `learn.engine.TorchEngine` does, up to rounding.

Only `choice` is imported from outside, and not at all with `--speed.fast-paths false`.
"""
