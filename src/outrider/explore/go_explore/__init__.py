"""Go-Explore (Ecoffet et al. 2021), which `--scout` turns on.

`exploration` is its first phase: a search without a network, which gives paths to reward.
`robustification` is its second: environments that start along those paths, for the usual loop.
"""
