"""`init_from` on a changed task, and from an agent that was edited."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import train
from toys import Match, Noise

import outrider

FROZEN = {"total_steps": 64, "learning_rate": 1e-12}
A, B = spaces.Box(-1, 1, (3,), np.float32), spaces.Box(50, 60, (2,), np.float32)
LONGER = spaces.Box(np.float32([-1, -1, -1, 50]), np.float32([1, 1, 1, 60]))
BOARD, PUSH = spaces.Box(0, 255, (6, 6, 2), np.uint8), spaces.Box(-1, 1, (2,), np.float32)


def task(seen, actions=PUSH):
    return partial(Noise, spaces.Dict(seen) if isinstance(seen, dict) else seen, actions)


def first_agent(env, **settings):
    agent = outrider.load(train(env, "first", **settings))
    for weight in agent.module.policy_head.parameters():
        weight.detach().mul_(30 if weight.ndim == 2 else 1)
    return agent


class Start(outrider.Callback):
    """Keeps the agent as it is before the first update."""

    def on_start(self, training):
        training.agent.save("start.safetensors")


def at_start(env, source, **settings):
    run = outrider.train(
        env, init_from=source, callback=Start, run_dir="second", eval_every=0, **FROZEN | settings
    )
    return outrider.load("start.safetensors", seed=0), (run.dir / "console.log").read_text()


@pytest.mark.parametrize(
    ("old", "new", "settings"),
    [
        ({"b": A, "d": spaces.Discrete(3)}, {"a": B, "b": A, "c": B, "d": spaces.Discrete(3)}, {}),
        ({"b": A, "d": BOARD}, {"a": spaces.Discrete(2), "b": LONGER, "c": BOARD, "d": BOARD}, {}),
        ({"b": A}, {"b": A, "privileged": B}, {"memory": "gru"}),
    ],
)
def test_with_new_inputs_the_agent_acts_as_it_did(old, new, settings):
    source = first_agent(task(old), **settings)
    agent, log = at_start(task(new), source)
    agent.observation_space.seed(0)
    for observation in (agent.observation_space.sample() for _ in range(5)):
        known = {name: observation[name] for name in old} | {"b": observation["b"][:3]}
        expected = source.predict(known, None, deterministic=True)[0]
        seen = {name: part for name, part in observation.items() if name != "privileged"}
        np.testing.assert_allclose(
            agent.predict(seen, None, deterministic=True)[0], expected, atol=1e-5
        )
    assert "is new, and starts without effect" in log


def test_a_new_entry_is_normalised_and_a_lost_part_counts_as_its_mean():
    source = first_agent(task({"a": B, "b": A}))
    agent, log = at_start(task({"b": LONGER}), source)
    assert "'a' is gone" in log
    assert "had 3 entries, and its first 3 are kept" in log
    assert agent.module.statistics.layers[0].mean[3] == pytest.approx(55, abs=1)
    seen = np.float32([0.5, -0.2, 0.9, 51])
    known = {"a": source.module.statistics.layers[0].mean.numpy(), "b": seen[:3]}
    expected = source.predict(known, deterministic=True)[0]
    np.testing.assert_allclose(
        agent.predict({"b": seen}, deterministic=True)[0], expected, atol=1e-5
    )


def test_within_wider_bounds_the_actions_keep_their_values():
    narrow = task(A, spaces.Box(0, 50, (2,), np.float32))
    source = outrider.load(train(narrow, "first", **{"env.action_scale": 25}), seed=0)
    source.module.policy_head.numbers.log_std.detach().fill_(-3)
    wider = task(A, spaces.Box(-100, 300, (2,), np.float32))
    agent, log = at_start(wider, source, **{"env.action_scale": 200})
    seen = np.full((4000, 3), 0.1, np.float32)
    before, after = (each.predict(seen)[0] for each in (source, agent))
    np.testing.assert_allclose(after.mean(0), before.mean(0), atol=0.2)
    np.testing.assert_allclose(after.std(0), before.std(0), rtol=0.1)
    assert "keep their values" in log


def test_new_options_are_tried_but_not_preferred():
    source = first_agent(task(A, spaces.MultiDiscrete([2, 3])))
    agent, log = at_start(task(A, spaces.MultiDiscrete([4, 3])), source)
    seen = np.random.default_rng(0).uniform(-1, 1, (2000, 3)).astype(np.float32)
    greedy = [each.predict(seen, deterministic=True)[0] for each in (source, agent)]
    assert np.array_equal(*greedy)
    assert 0.01 < np.mean(agent.predict(seen)[0][:, 0] >= 2) < 0.15
    assert "start as unlikely" in log


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (task(spaces.Box(0, 5, (4,), np.float32), spaces.Discrete(3)), "observation has changed"),
        (task({"a": A}, spaces.Discrete(3)), "old name"),
        (task(A, spaces.Discrete(2)), "lost options"),
        (task(A), "number of actions"),
        (task(A, spaces.Discrete(5, start=-1)), "start at another number"),
    ],
)
def test_another_task_is_refused(env, cause):
    run = train(task(A, spaces.Discrete(3)), "first", **FROZEN)
    with pytest.raises(outrider.UsageError, match=cause):
        train(env, init_from=run)


def test_an_edited_agent_is_saved_and_trained_on():
    agent, seen = outrider.load(train(Match, "first", **FROZEN)), np.eye(3, dtype=np.float32)
    with torch.no_grad():
        agent.module.policy_head.choices.logits.bias[2] = 30
    agent.save("edited.safetensors")
    with pytest.raises(outrider.UsageError, match="already exists"):
        agent.save("edited.safetensors")
    runs = [
        train(Match, f"{i}", init_from=source, **FROZEN)
        for i, source in enumerate([agent, "edited.safetensors"])
    ]
    for run in ("edited.safetensors", *runs):
        assert outrider.load(run).predict(seen)[0].tolist() == [2, 2, 2]
