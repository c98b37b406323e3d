"""What was chosen for one machine does not follow an agent to another."""

import tomllib
from dataclasses import replace
from pathlib import Path

from helpers import train

from outrider.experiment.saved import SavedRun
from outrider.runs.checkpoint import Checkpoint
from outrider.tools import publish

TUNED = {"kernels": False, "slice_size": 7}


def test_a_published_agent_leaves_this_machines_choices_behind(command, monkeypatch):
    monkeypatch.setattr(publish, "MAX_FRAMES", 2)
    train("CartPole-v1", total_steps=64, backend="gymnasium", time_limit="1h", speed=TUNED)
    assert command("publish", "run", "--to", "out", "--episodes", 1)[0] == 0
    sections = tomllib.loads(Path("out/config.toml").read_text())
    assert sections["speed"] == {"fast_paths": True}
    assert not {"device", "threads", "time_limit", "processes"} & {
        *sections["run"],
        *sections["env"],
    }
    speed = SavedRun.open("out", "latest", False).config.speed
    assert (speed.kernels, speed.slice_size) == (True, 4096)


def test_fast_paths_are_chosen_anew_only_on_another_device():
    train("CartPole-v1", total_steps=64, speed=TUNED)
    assert SavedRun.open("run", "latest", False).config.speed.slice_size == 7
    own = Checkpoint.read(file := Path("run/checkpoints/latest.safetensors"))
    on_gpu = {"run.device": "cuda", "speed.compile": True, "speed.cuda_graphs": False}
    file.write_bytes(replace(own, settings=own.settings | on_gpu).encode())
    speed = SavedRun.open("run", "latest", False).config.speed
    assert (speed.slice_size, speed.cuda_graphs) == (4096, True)
