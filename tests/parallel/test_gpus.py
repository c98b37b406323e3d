"""Choosing and sharing out GPUs, with torch's answers about them stood in for."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from helpers import plan
from toys import Match

from outrider.config.code import Code
from outrider.errors import RunError, UsageError
from outrider.parallel import asynchronous
from outrider.system.devices import share_gpus, take_gpu
from outrider.tools.sweep import executors


@pytest.fixture
def taken(monkeypatch):
    """Two GPUs of 1 GB. Notes each that is made the current one."""
    taken, properties = [], SimpleNamespace(total_memory=10**9)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    return taken


def test_a_gpu_is_named_by_its_number(taken):
    assert plan(Match, device="CUDA:1").config.run.device == "cuda:1"
    for name, message in [("cuda:2", "last GPU is cuda:1"), ("cuda:x", "cuda:N"), ("gpu", "cuda")]:
        with pytest.raises(UsageError, match=message):
            plan(Match, device=name)


def test_a_run_must_fit_the_gpu_and_so_must_the_workers_that_share_it(taken):
    wide = {"network.hidden": "2500,2500", "num_envs": 4, "num_steps": 16}
    assert plan(Match, workers=4, **wide).config.run.device == "cuda"
    with pytest.raises(UsageError, match=r"GPU memory, and cuda:1 has 1.0 GB. Lower --workers"):
        plan(Match, workers=4, device="cuda:1", **wide)


def test_workers_take_the_gpus_in_turn_unless_one_is_named(taken, monkeypatch):
    monkeypatch.setattr(asynchronous, "SharedMemory", MagicMock())
    for worker in range(3):
        asynchronous.Worker(lambda _: nullcontext(MagicMock()), 7, {}, 0, ("cuda", worker))
    for device in ("cuda:1", "cpu", "mps"):
        take_gpu(device, 0)
    assert taken == [0, 1, 0, 1]


def test_a_sweeps_runs_get_gpus_of_their_own(taken, monkeypatch):
    together, given = Barrier(2, timeout=30), []
    child = SimpleNamespace(call=lambda _, gpus, *__: (given.append(gpus), together.wait()))
    monkeypatch.setattr(executors, "Child", lambda _: MagicMock(call=child.call))
    pool = executors.LocalExecutor(2, 9, 1)
    for settings in ({}, {"run.device": "cuda"}, {"run.device": "cuda:1"}):
        with ThreadPoolExecutor(2) as threads:
            for _ in range(2):
                threads.submit(pool.train, settings, Code(), Path("run"), 1)
    assert [sorted(given[i : i + 2]) for i in (0, 2, 4)] == [["0", "1"], ["0", "1"], ["", ""]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert (share_gpus(1), share_gpus(3)) == (["5,3"], ["5", "3", "5"])


@pytest.mark.parametrize(
    ("gpus", "device", "share"),
    [(2, "auto", 0.3333), (8, "cuda", 1), (2, "cpu", 0), (0, "auto", 0)],
)
def test_ray_is_asked_for_a_share_of_its_gpus(gpus, device, share, monkeypatch):
    ray = MagicMock(cluster_resources=lambda: {"CPU": 6, "GPU": gpus}, get=lambda _: ({}, ""))
    monkeypatch.setitem(sys.modules, "ray", ray)
    executors.RayExecutor("auto", None, 1).train({"run.device": device}, Code(), Path("run"), 1)
    assert ray.remote.call_args.kwargs["num_gpus"] == share


def test_a_stopped_ray_sweep_starts_no_more_runs(monkeypatch):
    ray = MagicMock(cluster_resources=dict, is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    (pool := executors.RayExecutor("auto", None, 1)).close()
    with pytest.raises(RunError, match="stopped"):
        pool.train({}, Code(), Path("run"), 1)
    assert (ray.shutdown.call_count, ray.remote()().remote.call_count) == (1, 0)
