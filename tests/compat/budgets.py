"""How the manual's budgets are cut. Nothing else about a command or a program is changed."""

import tomllib
from contextlib import contextmanager
from unittest import mock

import tomli_w

import outrider

TRAIN = {"total_steps": 128, "num_envs": 2, "num_steps": 32, "minibatch_size": 32, "threads": 1}
TRAIN |= {"eval.episodes": 1}
RESUME = {"total_steps": 256}
# That time limit leaves a resume something to do.
IF_GIVEN = {"episodes": 2, "time_limit": 0.001, "scout": 64}
BY_PRESET = {"async-ppo": {"workers": 2}, "atari-rnd": {"rollout.warmup_steps": 64}}
SWEEP = {"seeds": [0], "max_episode_steps": 32}  # a trial has no score until an episode ends

STATEMENT = (
    f"Budgets are cut: train with {TRAIN}, resume with {RESUME}, {IF_GIVEN} where a command has"
    f" them, {BY_PRESET} by preset, and a sweep to two unpruned trials with {SWEEP}."
)


def cut_command(words):
    cuts = {key: value for key, value in IF_GIVEN.items() if _flag(key) in words}
    cuts |= {"train": TRAIN, "resume": RESUME}.get(words[0], {})
    if "--preset" in words:
        cuts |= BY_PRESET.get(words[words.index("--preset") + 1], {})
    words = list(words)
    for key, value in cuts.items():
        if _flag(key) in words:
            words[words.index(_flag(key)) + 1] = value
        else:
            words += [_flag(key), value]
    return words


def cut_sweep(file):
    sweep = tomllib.loads(file.read_text()) | TRAIN | SWEEP
    sweep["sweep"] = sweep.get("sweep", {}) | {"jobs": 1}
    if "search" in sweep:
        sweep["sweep"] |= {"trials": 2, "prune": False}  # pruning starts four processes a trial
    else:
        first, *_ = sweep["grid"]
        sweep["grid"] = _first_values(sweep["grid"]) | {first: sweep["grid"][first][:2]}
    file.write_text(tomli_w.dumps(sweep))


@contextmanager
def cut_in_python():
    with mock.patch.multiple(
        outrider, train=_with(outrider.train, TRAIN), resume=_with(outrider.resume, RESUME)
    ):
        yield


def _with(function, cuts):
    return lambda *arguments, **keywords: function(*arguments, **keywords | cuts)


def _first_values(grid):
    return {k: _first_values(v) if isinstance(v, dict) else v[:1] for k, v in grid.items()}


def _flag(key):
    return "--" + key.replace("_", "-")
