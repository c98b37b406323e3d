"""Check that a change alters no result: short runs of each kind, here and at an earlier commit."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym

import outrider
from compat import releases, using
from compat.cases import PPO
from compat.comparing import assert_kept

NO_LIMIT = {"max_episode_steps": "none", "num_envs": 4, "total_steps": 512}
TORCH = {"speed.kernels": False}
CHAIN = {"env": "outrider/DeepChain-v0", "env_kwargs": {"links": 5}, "total_steps": 512}
BRIEF_CLONING = {"imitation": {"pretraining": 4, "batch_size": 16}}


def next_step_vector(num_envs):
    return gym.make_vec("CartPole-v1", num_envs)


def sync_vector(num_envs):
    return gym.make_vec("Pendulum-v1", num_envs, "sync", max_episode_steps=20)


def sb3_vector(num_envs):
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env("CartPole-v1", num_envs)


KINDS = {
    "ppo": {"env": "CartPole-v1"},
    "ppo-torch": {"env": "CartPole-v1", **TORCH},
    "ppo-plain": {"env": "Pendulum-v1", "speed.fast_paths": False},
    "vpg": {"env": "Pendulum-v1", "algo": "vpg"},
    "gsde": {"env": "Pendulum-v1", "policy.deviation": "gsde"},
    "gymnasium": {"env": "Hopper-v5", "backend": "gymnasium"},
    "envpool": {"env": "Hopper-v5", "env.reseed_every": 50},
    "subprocesses": {"env": "CartPole-v1", "backend": "gymnasium", "env.processes": 2},
    "own": {"env": "compat.own:Walk", "frame_stack": 2},
    "one-copy": {"env": "compat.own:Walk", "num_envs": 1},
    "masks": {"env": "Taxi-v4"},
    "minigrid": {"env": "MiniGrid-DoorKey-5x5-v0"},
    "minigrid-memory": {"env": "MiniGrid-Fetch-5x5-N2-v0", "memory": "gru"},
    "lstm": {"env": "CartPole-v1", "memory": "lstm"},
    "atari": {"env": "ALE/Breakout-v5"},
    "atari-explore": {"env": "ALE/MontezumaRevenge-v5"},
    "atari-torch": {"env": "ALE/Breakout-v5", **TORCH},
    **{f"bonus-{name}": {**CHAIN, "bonus": name} for name in ("rnd", "count", "auto")},
    "workers": {"env": "CartPole-v1", "workers": 2},
    "imitation": {**CHAIN, "self_imitation": 0.5},
    "scouting": {**CHAIN, **BRIEF_CLONING, "scout": 128},
    "vector-next-step": {"env": "compat.unchanged:next_step_vector", **NO_LIMIT},
    "vector-memory": {"env": "compat.unchanged:next_step_vector", "memory": "gru", **NO_LIMIT},
    "vector-sync": {"env": "compat.unchanged:sync_vector", **NO_LIMIT},
    "vector-sb3": {"env": "compat.unchanged:sb3_vector", **NO_LIMIT},
    "tensors": {"env": "outrider/Hover-v0", **NO_LIMIT},
    "tensors-stacked": {"env": "outrider/Hover-v0", "frame_stack": 2, **NO_LIMIT},
}


def record(folder, names):
    """Write each run's logs and final scores, with whichever outrider is imported."""
    for name in names:
        if not (file := folder / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as scratch:
                run = outrider.train(run_dir=Path(scratch, "run"), quiet=True, **PPO | KINDS[name])
                found = using.logs(run) | {"scores": outrider.evaluate(run, episodes=3)}
                file.write_text(json.dumps(found))


def record_at(commit, folder, names):
    with tempfile.TemporaryDirectory() as scratch:
        releases.unpack(commit, tree := Path(scratch, "tree"))
        command = [sys.executable, "-m", "compat.unchanged", "--record", folder, *names]
        own = {"PYTHONPATH": releases.python_path(tree)}
        subprocess.run(command, cwd=scratch, env=os.environ | own, check=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m compat.unchanged", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KIND", help=f"default: {', '.join(KINDS)}")
    parser.add_argument("--base", default="HEAD", metavar="COMMIT")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the commit's runs here")
    parser.add_argument("--tolerance", type=float, default=0.0, help="relative; default: exact")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names, differing = options.names or [*KINDS], 0
    if options.record:
        return record(options.record, names)
    releases.assert_imported_from(releases.ROOT)
    git = ["git", "rev-parse", options.base]
    commit = subprocess.check_output(git, cwd=releases.ROOT, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(options.cache or scratch, commit).resolve(), Path(scratch)
        old.mkdir(parents=True, exist_ok=True)
        if missing := [name for name in names if not (old / f"{name}.json").exists()]:
            record_at(commit, old, missing)
        for name in names:
            record(new, [name])
            try:
                assert_kept(
                    *(using.read(e / f"{name}.json") for e in (old, new)), options.tolerance
                )
                print(f"same     {name}", flush=True)
            except AssertionError as error:
                print(f"DIFFERS  {name}: {error}", flush=True)
                differing += 1
    return differing


if __name__ == "__main__":
    sys.exit(main())
