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
TINY = {**PPO, "network": {"hidden": [4]}}


def own_parts(home):
    parts = {"env": "Walk", "encoder": "Encoder", "bonus": "Surprise"}
    parts["extra_loss"] = "PredictReturn"
    return {**PPO, **{key: f"{home}:{name}" for key, name in parts.items()}}


def cases(store, version):
    """Keywords of `train` by name, for that release. `store` holds a copy of own.py."""
    return _large(store) | frozen(version)


def frozen(version):
    """Those that are small enough to keep in the repository."""
    walk = {**TINY, "env": "compat.own:Walk"}
    maze = {**TINY, "network": {"hidden": [4], "vocabulary_size": 8}, "bonus": "none"}
    bonuses = ["rnd", "noveld", "count", "e3b", "icm"] + ["snd", "etd"] * (version >= "0.2")
    found = {
        "vpg-gsde": {
            **SMALL,
            "env": "Pendulum-v1",
            "algo": "vpg",
            "epochs": 3,
            "policy": {"deviation": "gsde"},
            "network": {"hidden": [8]},
        },
        "own-module": {**own_parts("compat.own"), "env_kwargs": {"length": 1.5}},
        "guessed-image": {**TINY, "env": "compat.own:Desk"},
        "text": {**maze, "env": "compat.own:Orders"},
        "module-id": {**maze, "env": "minigrid:MiniGrid-Empty-5x5-v0"},
        "module-id-atari": {
            **SMALL,
            "env": "ale_py:ALE/Pong-v5",
            "encoder": "compat.own:Glance",
            "num_envs": 1,
            "total_steps": 64,
            "minibatch_size": 32,
        },
        "obstructed-maze": {**maze, "env": "MiniGrid-ObstructedMaze-2Dlh-v0"},
        "sync": {**TINY, "env": "CartPole-v1", "workers": 2, "total_steps": 2 * STEPS},
        **{f"bonus-{name}": {**walk, "bonus": name} for name in bonuses},
    }
    if version < "0.2":  # later releases refuse its observations
        return found | {"sloppy": {**TINY, "env": "compat.own:Sloppy"}}
    scouting = {"env": "outrider/DeepChain-v0", "env_kwargs": {"links": 4}, "scout": 64}
    return found | {
        "frame-stack": {**walk, "frame_stack": 3},
        "scouting": {**TINY, **scouting, "imitation": {"pretraining": 4, "batch_size": 8}},
        "vector": {**TINY, "env": "compat.own:walks"},
    }


def _large(store):
    return {
        "grid-memory": {**PPO, "env": "MiniGrid-DoorKey-5x5-v0", "memory": "lstm"},
        "body-rnd": {**PPO, "env": "Hopper-v5", "bonus": "rnd"},
        "humanoid": {**PPO, "env": "Humanoid-v4"},
        "atari": {**PPO, "env": "ALE/Pong-v5"},
        "atari-explore": {**PPO, "env": "ALE/MontezumaRevenge-v5"},
        "own-file": own_parts(Path(store, "own.py")),
        "async": {**PPO, "env": "Pendulum-v1", "workers": 2, "worker_mode": "async"},
    }


UNREPEATABLE = {"async"}
NAMING_CODE = ("own-module", "own-file")
DATASETS = ("grid-memory", "vpg-gsde")
SINGLE = {"vector": {"env": "compat.own:Walk"}}  # what `make_env` needs
PUBLISHED = "grid-memory"
# That release played EnvPool's flawed version of the task, so its episodes do not repeat.
CORRECTED = {("0.1.0", "obstructed-maze")}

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
