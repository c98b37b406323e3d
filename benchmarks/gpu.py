"""Does Outrider work on this GPU, and how fast? Prints tables that are worth sending in.

It compares short runs with the CPU's, kills and resumes a run, times both devices, and races rsl_rl
if that is installed. --device cpu and --device standin try the script itself, without a GPU.
"""

import argparse
import importlib.util
import platform
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import batched
import gymnasium as gym
import numpy as np
from workloads import print_table

import outrider
from outrider.envs.hover import Hover
from outrider.runs.logs import read_rows
from outrider.system.machine import usable_cpus

COMPARED = ("train/policy_loss", "train/entropy", "train/value_mean", "train/grad_norm")
TOLERANCE, COARSE = 0.02, 0.25  # relative. A GPU convolves in TF32; bfloat16 is coarser still
SHORT = {"num_envs": 8, "num_steps": 16, "total_steps": 256, "epochs": 2, "minibatch_size": 64}
LONGER = {"num_envs": 64, "num_steps": 8, "total_steps": 512 * 40, "minibatch_size": 256}
QUIET = {"eval_every": 0, "threads": 1, "quiet": True}


class Pictures(gym.Env):
    """Pays for the action that names the picture's brightest colour."""

    observation_space = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.integers(0, [64, 128, 255], (40, 40, 3), np.uint8)
        self.seen = self.seen[..., self.np_random.permutation(3)]
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen.sum((0, 1)).argmax()), True, False, {}


CASES = {
    "Batched": (Hover, {}),
    "Batched, gSDE and a GRU": (Hover, {"policy.deviation": "gsde", "memory": "gru"}),
    "Batched, VPG": (Hover, {"algo": "vpg"}),
    "Host, count bonus": ("outrider/DeepChain-v0", {"bonus": "count"}),
    "Host, RND and an LSTM": ("outrider/NoisyMaze-v0", {"bonus": "rnd", "memory": "lstm"}),
    "Pictures, RND": (Pictures, {"bonus": "rnd"}),
}
ON_CUDA = {
    "Batched, no CUDA graphs": (Hover, {"speed.cuda_graphs": False}),
    "Pictures, bfloat16": (Pictures, {"speed.bfloat16": True}),
}
TIMED = {
    "CartPole, two layers of 128": ("CartPole-v1", {}),
    "CartPole, with a GRU": ("CartPole-v1", {"memory": "gru"}),
    "CartPole, three layers of 512": ("CartPole-v1", {"network.hidden": [512] * 3}),
    "Pictures, `nature`": (Pictures, {}),
    "Hover, 1,024 environments": (Hover, {"preset": "batched"}),
}
UNTIMED, UPDATES = 2, 12


def train(env, device, run_dir, **settings):
    env = partial(Hover, device=device) if env is Hover else env
    return outrider.train(env, device=device, run_dir=run_dir, **QUIET | settings)


def difference(one, other):
    """The largest, of some metrics in every update."""
    pairs = zip(*(read_rows(Path(each, "metrics.jsonl")) for each in (one, other)), strict=True)
    return max(abs(a[k] - b[k]) / (abs(b[k]) + 0.01) for a, b in pairs for k in COMPARED)


def beside_the_cpu(env, settings, device, folder):
    plain = {key: value for key, value in settings.items() if not key.startswith("speed.")}
    cpu = train(env, "cpu", folder / "cpu", **SHORT, **plain, speed={"fast_paths": False})
    found = difference(train(env, device, folder / "own", **SHORT, **settings), cpu)
    limit = COARSE if "speed.bfloat16" in settings else TOLERANCE
    return found < limit, f"differs from the CPU by {found:.1e}"


def killed_and_resumed(device, folder):
    run, metrics = folder / "killed", folder / "killed" / "metrics.jsonl"
    with subprocess.Popen(
        [sys.executable, __file__, "--device", device, "--victim", run]
    ) as victim:
        while victim.poll() is None and len(read_rows(metrics)) < 10:
            time.sleep(0.005)
        victim.kill()
    if victim.returncode != -signal.SIGKILL:
        return False, f"the run ended by itself, with status {victim.returncode}"
    at = read_rows(metrics)[-1]["step"]
    long_run(device, run)
    found = difference(run, long_run(device, folder / "whole"))
    return found < TOLERANCE, f"killed at step {at:,}; differs from an unbroken run by {found:.1e}"


def long_run(device, run_dir):
    return train(Hover, device, run_dir, **LONGER, epochs=2, checkpoint_every=2048, resume="auto")


def milliseconds(env, device, settings):
    """The median time of a rollout and its update, without the simulator's."""
    rows = []
    settings = settings | {"threads": "auto", "total_steps": 10**8}
    with tempfile.TemporaryDirectory() as folder:
        train(
            env,
            device,
            folder,
            callback=lambda m: rows.append(m) or len(rows) < UPDATES,
            **settings,
        )
    parts = "time/acting", "time/bonus", "time/update"
    return round(1000 * median(sum(row[part] for part in parts) for row in rows[UNTIMED:]))


def timings(device):
    ways = ("cpu", {}), (device, {}), (device, {"speed.cuda_graphs": False})
    for title, (env, settings) in TIMED.items():
        yield title, *(milliseconds(env, where, settings | more) for where, more in ways)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-race", action="store_true", help="leave out speed and learning")
    parser.add_argument("--victim", help=argparse.SUPPRESS)
    arguments, failures = parser.parse_args(), []
    if (device := arguments.device) == "standin":
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        importlib.import_module("stand_in")
    if arguments.victim:
        return long_run(device, arguments.victim) and None

    import torch

    if (is_cuda := device.startswith("cuda")) and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. Install a build of it with CUDA.")
    name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}" if is_cuda else device
    print(
        f"Outrider {outrider.__version__}, torch {torch.__version__}, {platform.platform()}, {name}"
    )
    cases = CASES | (ON_CUDA if is_cuda else {})
    checks = {title: partial(beside_the_cpu, *case) for title, case in cases.items()}

    def rows(folder):
        for (title, check), n in zip(
            (checks | {"Kill and resume": killed_and_resumed}).items(), count()
        ):
            began = time.monotonic()
            try:
                is_ok, detail = check(device, Path(folder, str(n)))
            except Exception as error:  # the other rows are still worth having
                is_ok, detail = False, " ".join(repr(error).split())[:300]
            failures.extend([title] * (not is_ok))
            yield title, "ok" if is_ok else "FAILED", detail, f"{time.monotonic() - began:.0f}"

    with tempfile.TemporaryDirectory() as folder:
        print_table("Check; Result; Detail; Seconds", rows(folder))
    if not arguments.no_race and device != "standin":  # its speed means nothing
        print_table(
            f"Milliseconds an update; {usable_cpus()} CPUs; GPU; GPU without graphs",
            timings(device),
        )
        peers = sys.executable if importlib.util.find_spec("rsl_rl") else None
        print_table(batched.HEADINGS, batched.rows(peers, device, 1, [1]))
        print("" if peers else "For the comparison: pip install rsl-rl-lib")
    return f"Failed: {'; '.join(failures)}" if failures else None


if __name__ == "__main__":
    sys.exit(main())
