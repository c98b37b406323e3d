"""A new surrogate, against PPO's over seeds. It also runs as:
--ppo.surrogate 'examples/new_surrogate.py:penalised(weight=3)'
"""

from functools import partial

import outrider


def penalised(ratio, advantages, weight=1.0):
    """To maximise: the plain objective, less an estimate of the KL divergence."""
    return ratio * advantages - weight * (ratio - 1 - ratio.log())


if __name__ == "__main__":
    for name, surrogate in {"clip": "clip", "penalised": partial(penalised, weight=3)}.items():
        for seed in range(3):
            outrider.train(
                "CartPole-v1",
                surrogate=surrogate,
                seed=seed,
                total_steps=5_000,  # enough for a first look; use 100_000 to decide
                run_dir=f"runs/surrogates/{name}-{seed}",
                quiet=True,
            )
    outrider.report("runs/surrogates")  # groups the seeds, and draws their intervals
