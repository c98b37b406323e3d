"""The runs and sweeps that each release writes."""

from pathlib import Path

STEPS = 256
# Short episodes, so that some end on each side of a resume, and one is under way at it.
SMALL = {
    "total_steps": STEPS,
    "num_envs": 2,
    "num_steps": 32,
    "max_episode_steps": 24,
    "threads": 1,
    "device": "cpu",
    "seed": 3,
    "eval": {"every": 128, "episodes": 2},
}
PPO = {**SMALL, "minibatch_size": 32, "epochs": 2}


def own_parts(home):
    parts = {"env": "Walk", "encoder": "Encoder", "bonus": "Surprise"}
    parts["extra_loss"] = "PredictReturn"
    return {**PPO, **{key: f"{home}:{name}" for key, name in parts.items()}}


def cases(store):
    """Keywords of `train` by name. `store` holds a copy of own.py."""
    return {
        "grid-memory": {**PPO, "env": "MiniGrid-DoorKey-5x5-v0", "memory": "lstm"},
        "body-rnd": {**PPO, "env": "Hopper-v5", "bonus": "rnd"},
        "vpg-gsde": {
            **SMALL,
            "env": "Pendulum-v1",
            "algo": "vpg",
            "epochs": 3,
            "policy": {"deviation": "gsde"},
            "network": {"hidden": [8]},
        },
        "atari": {**PPO, "env": "ALE/Pong-v5"},
        "atari-explore": {**PPO, "env": "ALE/MontezumaRevenge-v5"},
        "own-module": {**own_parts("compat.own"), "env_kwargs": {"length": 1.5}},
        "own-file": own_parts(Path(store, "own.py")),
        "sync": {**PPO, "env": "CartPole-v1", "workers": 2, "total_steps": 2 * STEPS},
        "async": {**PPO, "env": "Pendulum-v1", "workers": 2, "worker_mode": "async"},
    }


UNREPEATABLE = {"async"}
NAMING_CODE = ("own-module", "own-file")
DATASETS = ("grid-memory", "vpg-gsde")
PUBLISHED = "grid-memory"
FROZEN = ("vpg-gsde", "own-module")  # small enough to keep in the repository

_SWEEP = """\
env = "CartPole-v1"
total_steps = 64
num_envs = 2
num_steps = 32
minibatch_size = 32
threads = 1
device = "cpu"
eval_every = 0
network.hidden = [4]
seeds = [1]
"""
_GRID = _SWEEP + "[sweep]\njobs = 1\n[grid]\nppo.clip = [0.1]\nlearning_rate = {}\n"
# It names every key of [sweep], since the snapshot of settings cannot reach them.
_SEARCH = f"""{_SWEEP}
[sweep]
metric = "episode/return_mean"
goal = "max"
trials = {{}}
prune = false
storage = "none"
jobs = 1
ray = "none"
[search]
"""
_SEARCH_SPACE = "learning_rate = { low = 1e-4, high = 1e-2, log = true }\nepochs = [1, 2]\n"

# Each file as the release ran it, and with one more trial.
SWEEPS = {
    "grid": (_GRID.format([1e-3]), _GRID.format([1e-3, 1e-2])),
    "search": (_SEARCH.format(1) + _SEARCH_SPACE, _SEARCH.format(2) + _SEARCH_SPACE),
}
