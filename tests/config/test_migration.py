"""Config files of earlier releases open. `compat` has their runs."""

from pathlib import Path

import pytest
from helpers import plan

import outrider
from outrider.config.layers import Layer


def settings_in(text):
    Path("old.toml").write_text(text)
    return Layer.from_file(Path("old.toml")).values


@pytest.mark.parametrize(
    "text",
    [
        "format = 2\n[env]\nexact_ids = true\nlayout_guess = 'shape'\nown_generators = false",
        "env.exact_observations = false\n[rollout]\nfirst_observations = false",
        "'env.Exact-Observations' = false",
    ],
)
def test_a_setting_that_is_gone_is_dropped(text):
    assert settings_in(f"seed = 3\n{text}") == {"run.seed": 3}


@pytest.mark.parametrize(("trace", "kept"), [("true", {}), ("false", {"speed.kernels": False})])
def test_a_run_that_was_traced_chooses_its_engine_again(trace, kept):
    assert settings_in(f"format = 2\n[speed]\nkernels = false\ntrace = {trace}") == kept


@pytest.mark.parametrize(
    ("section", "env", "kwargs"),
    [
        ("id = 'ale_py:ALE/Pong-v5'", "gymnasium:make", {"id": "ale_py:ALE/Pong-v5"}),
        ("id = 'ALE/Pong-v5'\nkwargs = {frameskip = 2, mode = 1}", "ALE/Pong-v5", {"mode": 1}),
        ("id = 'Humanoid-v4'\nbackend = 'envpool'", "Humanoid-v4", {"post_constraint": False}),
        ("id = 'mine:Pong-v5'\nkwargs = {frameskip = 2}", "mine:Pong-v5", {"frameskip": 2}),
    ],
)
def test_an_id_of_format_1_keeps_the_task_that_it_had(section, env, kwargs):
    expected = {"env.id": env, "env.kwargs": kwargs}
    assert expected.items() <= settings_in(f"format = 1\n[env]\n{section}").items()
    resumed = f"format = 2\n[env]\nexact_ids = false\n{section}"  # by the next release
    assert expected.items() <= settings_in(resumed).items()


def test_sizes_that_do_not_fit_a_preset_change_nothing_else_in_it():
    sizes = {"num_envs": 2, "minibatch_size": 512}
    with pytest.raises(outrider.UsageError, match="raise --num-steps"):
        plan("CrafterReward-v1", **sizes)
    config = plan("CrafterReward-v1", num_steps=256, **sizes).config
    assert (config.ppo.learning_rate, config.network.hidden) == (1e-3, (256, 256))
