"""Every name, signature, flag, setting and preset of a release is still there."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w

import outrider
from compat import surface, using
from compat.breaks import CHANGED, REMOVED, REMOVED_VALUES, breaks
from compat.releases import FIXTURES, ROOT, releases

# A value for each short name, other than the one that the run would have anyway.
SAMPLES = {
    "env": "compat.own:Walk",
    "env_kwargs": {"length": 1.5},
    "backend": "gymnasium",
    "max_episode_steps": 9,
    "bonus": "rnd",
    "encoder": "compat.own:Encoder",
    "extra_loss": "compat.own:PredictReturn",
    "memory": "gru",
    "total_steps": 48,
    "seed": 7,
    "device": "cpu",
    "threads": 1,
    "num_envs": 3,
    "num_steps": 16,
    "minibatch_size": 48,
    "epochs": 2,
    "learning_rate": 0.0123,
    "ent_coef": 0.0456,
    "recompute_advantages": True,
    "gamma": 0.789,
    "eval_every": 1001,
    "checkpoint_every": 1002,
    "stop_at_return": 1003.0,
    "stop_at_success": 0.987,
    "time_limit": 1004.0,
    "frame_stack": 2,
    "surrogate": "spo",
    "self_imitation": 0.25,
    "eval_env_kwargs": {"length": 1.25},
}
# Other values would start processes or a tracker, so these need only be accepted.
ACCEPTED = {"workers": 1, "worker_mode": "sync", "wandb": False, "init_from": "none"}
ACCEPTED |= {"critic_keys": [], "scout": 0, "demonstrations": "none", "eval_env": "none"}
ACCEPTED |= dict.fromkeys(("wrapper", "wrappers", "callbacks"), "none")


@pytest.fixture(params=releases())
def released(request):
    return using.read(FIXTURES / request.param / "surface.json")


def unchosen(found):
    flags = [f"--{key.replace('_', '-')} is gone" for key in REMOVED]
    return [each for each in found if not each.endswith((*flags, *CHANGED))]


def test_the_changelog_names_each_removed_setting():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [key for key in REMOVED if key not in changelog] == []


def test_names_signatures_flags_and_presets_are_only_added_to(released):
    assert unchosen(breaks(released["facts"], surface.facts(released["commands"]))) == []


def test_every_setting_takes_the_values_that_it_took(released):
    pairs = [(key, value) for key, values in released["settings"].items() for value in values]
    kept = [pair for pair in pairs if pair[0] not in REMOVED and pair not in REMOVED_VALUES]
    assert [pair for pair in kept if not surface.accepts(*pair)] == []


def by_keywords(settings):
    outrider.train(run_dir="run", quiet=True, **settings)


def by_flags(settings):
    texts = {key: e if isinstance(e, str) else json.dumps(e) for key, e in settings.items()}
    flags = [word for key, e in texts.items() for word in (f"--{key.replace('_', '-')}", e)]
    using.command("train", "--run-dir", "run", *flags)


def by_file(settings):
    Path("mine.toml").write_text(tomli_w.dumps(settings))
    outrider.train(config="mine.toml", run_dir="run", quiet=True, trust_code=True)


@pytest.mark.parametrize("train", [by_keywords, by_flags, by_file])
def test_short_names_set_what_they_set(released, train):
    keys = released["short_names"]
    train({name: (SAMPLES | ACCEPTED)[name] for name in keys})
    stored = dict(surface.flatten(tomllib.loads(Path("run/config.toml").read_text())))
    expected = {key: SAMPLES[name] for name, key in keys.items() if name not in ACCEPTED}
    assert {key: stored.get(key) for key in expected} == expected


def test_a_change_to_the_library_is_noticed(released, monkeypatch):
    def make_env(run, env=None, *, env_kwargs=None, wrappers=None, trust_code=True):
        pass

    monkeypatch.setattr(outrider, "__all__", [e for e in outrider.__all__ if e != "resume"])
    monkeypatch.setattr(outrider, "make_env", make_env)
    monkeypatch.delattr(outrider.Agent, "value")
    gone = {"outrider eval --gone": "present", "preset gone": "present", "batch.gone": "int"}
    assert set(unchosen(breaks(released["facts"] | gone, surface.facts(released["commands"])))) == {
        "resume is gone",
        "make_env: the default of trust_code was False, and is True",
        "Agent.value is gone",
        *(f"{name} is gone" for name in gone),
    }
    assert not surface.accepts("network.memory", "gone")
    assert not surface.accepts("network.gone", 1)
