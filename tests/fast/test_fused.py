"""A rollout that compiled environments take in one call is the one that they take step by step."""

from contextlib import nullcontext
from copy import deepcopy
from unittest import mock

import pytest
from compiled_toys import Corridor, Puck
from helpers import assert_identical, trainer_for

from outrider.envs.compiled_vector import CompiledVectorEnv

CASES = {
    "blocks": ("outrider/CartPole-v1", {"num_envs": 300, "threads": 2}),
    "masks and categories": (Corridor, {}),
    "memory": (Corridor, {"memory": "lstm", "num_envs": 256, "threads": 2}),
    "invalid ends": (Puck, {"num_envs": 16, "max_episode_steps": 9}),
}


def collected(env, settings, is_fused):
    """All that learning can read from three rollouts, and how often a single step was taken."""
    found, step = [], CompiledVectorEnv.step
    unfused = mock.patch.object(CompiledVectorEnv, "can_run", False)
    with (
        trainer_for(env, **settings) as trainer,
        nullcontext() if is_fused else unfused,
        mock.patch.object(CompiledVectorEnv, "step", autospec=True, side_effect=step) as steps,
    ):
        collector = trainer.collector
        for i in range(3):
            rollout = collector.collect(1000 * i, workers=2)
            numbered = "pool", "stacks", "next_stacks"
            found.append({k: v for k, v in vars(rollout).items() if k not in numbered})
            found[-1] |= {"s": rollout.observations(), "s'": rollout.next_observations()}
            state = deepcopy(collector.state_dict())
            found.append((collector.step, state["envs"], state["starts"], state["carry"]))
    return found, steps.call_count


@pytest.mark.parametrize("case", CASES)
def test_the_rollout_is_the_same(case):
    (fused, fused_steps), (plain, steps) = (collected(*CASES[case], way) for way in (True, False))
    assert (fused_steps, steps) == (0, 48)
    assert_identical(fused, plain)
    assert all(rollout["episodes"] for rollout in fused[2::2])
    assert fused[2]["has_next"].all() == (case != "invalid ends")


@pytest.mark.parametrize("settings", [{"policy.squash": True}, {"frame_stack": 2}], ids=str)
def test_what_the_loop_cannot_do_goes_step_by_step(settings):
    assert collected(Puck, settings, is_fused=True)[1] == 48
