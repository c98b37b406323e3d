"""Killing real training processes. As a script it is the soak test: killing.py [KILLS]"""

import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from helpers import assert_same_run, flags, launch, summary, updates_logged

from outrider.cli import main

COMMON = {"threads": 1, "device": "cpu", "num-envs": 4, "num-steps": 32, "epochs": 2, "quiet": ""}
COMMON |= {"eval-every": 1000, "eval.episodes": 2, "checkpoint.seconds": 0.05}
PIXELS = {"num-envs": 2, "total-steps": 1500, "eval-every": 0, "checkpoint.seconds": 0.3}
CASES = {
    "minigrid": ("MiniGrid-Dynamic-Obstacles-6x6-v0", {"memory": "gru", "env.reseed-every": 900}),
    "gymnasium": ("MiniGrid-DoorKey-5x5-v0", {"backend": "gymnasium", "env.processes": 2}),
    "vpg": ("Hopper-v5", {"algo": "vpg", "bonus": "rnd", "total-steps": 12_000}),
    "mujoco": ("Walker2d-v5", {"backend": "gymnasium", "memory": "lstm", "bonus": "rnd"}),
    "atari": ("ALE/Breakout-v5", {**PIXELS, "bonus": "rnd", "env.reseed-every": 400}),
    "crafter": ("CrafterReward-v1", {**PIXELS, "env.processes": 0}),
}


def kill_and_compare(case, kills, folder, rng, changes=None):
    """Gives how many kills there were, and how many of them came during a checkpoint's writing."""
    env, settings = CASES[case]
    settings = {**COMMON, "total-steps": 5000, **settings, **(changes or {})}
    line = ["train", env, *filter(None, flags(settings))]
    whole, broken = folder / "whole", folder / "broken"
    assert main([*line, "--run-dir", str(whole)]) == 0
    updates, done, mid_write = updates_logged(whole), 0, 0
    for kill in range(kills):
        process = launch(*line, "--run-dir", broken, "--resume", "auto")
        target = rng.randint(kill * updates // kills, (kill + 1) * updates // kills - 2)
        started = time.time()
        while process.poll() is None and not reached(broken, target, started):
            time.sleep(0.002)
        if kill % 2:
            time.sleep(rng.uniform(0, 0.1))
        else:
            while process.poll() is None and not is_writing(broken, started):
                pass
        process.kill()
        error = process.communicate()[1]
        assert process.returncode in (0, -9), error
        done, mid_write = done + (process.returncode == -9), mid_write + is_writing(broken, started)
    assert main([*line, "--run-dir", str(broken), "--resume", "auto"]) == 0
    assert_same_run(whole, broken)
    assert summary(broken)["status"] == "finished"
    return done, mid_write


def reached(run, updates, since):
    return changed(run / "config.toml", since) and updates_logged(run) >= updates


def is_writing(run, since):
    return changed(run / "checkpoints" / ".latest.safetensors.partial", since)


def changed(file, since):
    try:
        return file.stat().st_mtime >= since
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    wanted, rng, total, writing = int(sys.argv[1]) if sys.argv[1:] else 100, random.Random(), 0, 0
    for name in itertools.cycle(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            killed, during = kill_and_compare(name, 9, Path(scratch), rng)
        total, writing = total + killed, writing + during
        print(f"{name}: identical. {total} kills so far, {writing} during a write.", flush=True)
        if total >= wanted:
            break
