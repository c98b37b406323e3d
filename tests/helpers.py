"""Short ways to train, to reach inside a trainer, and to compare runs."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import outrider
from outrider.envs.finding import find_task
from outrider.envs.opening import open_envs
from outrider.experiment.build import build_trainer
from outrider.experiment.machine import Machine
from outrider.experiment.plan import make_plan
from outrider.experiment.preparing import open_new, settle_bonus
from outrider.experiment.request import Request
from outrider.experiment.resources import torch_fitted_to
from outrider.experiment.starting import warm_up
from outrider.runs import encoding
from outrider.runs.console import Console
from outrider.settings.task import EnvSettings
from outrider.system.seeds import Purpose, Seeds

TESTS = Path(__file__).parent
TOYS = TESTS / "toys.py"
SMALL = {"num_envs": 4, "num_steps": 16, "threads": 1, "device": "cpu", "eval_every": 0}
# One discount and one λ, so that a return is its advantage plus its value.
ONE_GAE = {"gamma": 0.99, "reward.value_lambda": "auto"}
IN_EPISODES = {"num_steps": 30, "network.sequence_length": 5}  # those of Recall


def train(env, run_dir="run", **settings):
    """Three small updates, unless told otherwise."""
    settings = {**SMALL, "total_steps": 192, **settings}
    return outrider.train(env, run_dir=run_dir, quiet=True, **settings)


def plan(env, config=None, machine=None, **settings):
    """The plan of a new run, whose environment is opened but not probed."""
    request = Request.of({"env": env, **settings} if env else settings, config)
    with ExitStack() as stack:
        draft, task, _ = open_new(request, stack, console := Console(quiet=True))
        rest = task, machine or Machine.here(), request.code
        make_plan(draft, *rest)  # as in a run, a refusal comes before random play
        planned = make_plan(settle_bonus(draft, task, console), *rest)
        stack.pop_all()
    return planned


@contextmanager
def trainer_for(env, **settings):
    """A trainer that is warmed up and ready for its first update."""
    planned = plan(env, **{**SMALL, "total_steps": 192, **settings})
    config, seeds = planned.config, Seeds(planned.config.run.seed, Purpose.TRAINING)
    with (
        torch_fitted_to(config),
        closing(planned.task),
        closing(open_envs(planned.task, config.rollout.num_envs, seeds)) as envs,
    ):
        trainer = build_trainer(config, envs, planned.code)
        if not (head := trainer.network.value_head.linear.weight).any():  # 0 would hide faults
            drawn, seeded = torch.empty(head.shape), torch.Generator().manual_seed(0)
            head.data.copy_(torch.nn.init.orthogonal_(drawn, generator=seeded))
        warm_up(trainer, config, 0, Console(quiet=True))
        trainer.collector.reset()
        yield trainer


def experience_of(trainer):
    rollout = trainer.collector.collect()
    rewards = [stream.score(rollout)[0] for stream in trainer.streams.values()]
    return trainer.estimator.estimate(rollout, np.stack(rewards, axis=-1))


def batches_of(trainer, experience, phase=0):
    return [batch for part in trainer.phases[phase].minibatches(experience) for batch, _ in part]


@contextmanager
def envs_of(env, count=1, seed=0, processes=0, **settings):
    factory, name = (env, "toy") if callable(env) else (None, env)
    task = find_task(EnvSettings(id=name, **settings), factory)
    with closing(open_envs(task, count, Seeds(seed, Purpose.TRAINING), 1, processes)) as envs:
        envs.reset()
        yield envs


def random_steps(envs, steps, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        masks = envs.observations.get("action_mask")
        yield envs.step(envs.spaces.actions.sample(rng, envs.num_envs, masks))


def rows(run, name="metrics"):
    lines = (Path(run) / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=_refuse) for line in lines]


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def untimed(run):
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows(run)]


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def saved(run, name="latest"):
    return encoding.read(Path(run) / "checkpoints" / f"{name}.safetensors")


def events(run):
    return [
        (event.step, value.tag, value.simple_value)
        for file in sorted((Path(run) / "tensorboard").iterdir())
        for event in LegacyEventFileLoader(str(file)).Load()
        for value in event.summary.value
        if not value.tag.startswith("time/")
    ]


def assert_identical(one, other, where=""):
    """Bit for bit, through any nesting."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), where
        for key in one:
            assert_identical(one[key], other[key], f"{where}/{key}")
    elif isinstance(one, list | tuple):
        assert len(one) == len(other), where
        for i, pair in enumerate(zip(one, other, strict=True)):
            assert_identical(*pair, f"{where}/{i}")
    elif isinstance(one, np.ndarray | torch.Tensor):
        np.testing.assert_array_equal(np.asarray(one), np.asarray(other), where, strict=True)
    else:
        assert one == other, where


def assert_same_run(one, other):
    assert_identical(untimed(one), untimed(other), "metrics")
    assert rows(one, "episodes") == rows(other, "episodes")
    assert events(one) == events(other)
    for part in ("trainer", "scoreboard", "best", "restarts"):
        assert_identical(saved(one)[part], saved(other)[part], part)


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def launch(*arguments, **options):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "outrider", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, **options.pop("env", {})}
    return subprocess.Popen(command, env=environment, **{**pipes, **options})


def wait_until(condition, process=None, seconds=120, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)


def updates_logged(run):
    file = Path(run) / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def with_loopback_only(function):
    """Run a test module's function where there is no other host, and end all that it starts."""
    unshare = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    up = "ip link set lo up"
    if subprocess.run(
        shlex.join([*unshare, "sh", "-c", up]), shell=True, capture_output=True
    ).returncode:
        pytest.skip("a network namespace cannot be made here")
    script = f"from {function.__module__} import {function.__name__} as run; run()"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    command = [*unshare, "sh", "-c", f'{up} && "$0" -c "$1"', sys.executable, script]
    subprocess.run(command, env=environment, check=True, timeout=400)
