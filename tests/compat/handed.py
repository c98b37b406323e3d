"""What a user's bonus and loss are handed, as seen from inside a real run."""

import numpy as np
import torch

import outrider
from compat import cases
from compat.members import kind, members
from compat.own import Walk

# Between them, their policies have every kind of part.
TASKS = {"learned": (Walk, ["choices", "learned"]), "gsde": ("Pendulum-v1", ["gsde"])}


def describe(deviation, run_dir):
    """Also gives the run."""
    env, parts = TASKS[deviation]
    found = {}

    class Bonus(outrider.Bonus):
        def score(self, rollout):
            found.update(_rollout(rollout))
            return torch.ones(rollout.shape)

    class Loss(outrider.Loss):
        def forward(self, batch, outputs):
            found.update(_batch_and_outputs(batch, outputs, parts))
            return 0 * outputs.features.sum()

    settings = {**cases.PPO, "total_steps": 64, "policy": {"deviation": deviation}}
    run = outrider.train(env, bonus=Bonus, extra_loss=Loss, run_dir=run_dir, quiet=True, **settings)
    return found, run


def _rollout(rollout):
    steps = np.arange(4)
    return {
        **members("rollout", rollout),
        **members("rollout.pool", rollout.pool),
        **members("rollout.episodes[0]", rollout.episodes[0]),
        **members("rollout.inputs()", rollout.inputs(steps[None])),
        "rollout.observations()": kind(rollout.observations(steps)["observation"]),
        "rollout.next_observations()": kind(rollout.next_observations()["observation"]),
        "rollout.actions_at()": kind(rollout.actions_at(steps)),
    }


def _batch_and_outputs(batch, outputs, parts):
    policy = outputs.policy
    found = {}
    for name, part in zip(parts, policy.parts, strict=True):
        found |= members(f"outputs.policy.parts[{name}]", part)
    return found | {
        **members("batch", batch),
        **members("batch.inputs", batch.inputs),
        **members("outputs", outputs),
        **members("outputs.policy", policy),
        "outputs.policy.log_prob()": kind(policy.log_prob(batch.actions)),
        "outputs.policy.entropy()": kind(policy.entropy()),
        "outputs.policy.kl_from()": kind(policy.kl_from(policy)),
    }
