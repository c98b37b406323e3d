"""Several workers, in real processes on this machine."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import (
    SMALL,
    TOYS,
    assert_identical,
    assert_same_run,
    flags,
    is_alive,
    rows,
    saved,
    summary,
    train,
    trainer_for,
    updates_logged,
    wait_until,
    with_loopback_only,
)
from toys import Aim, Faulty, Match

import outrider
from outrider import RunError
from outrider.errors import NonFiniteError
from outrider.parallel.shared_memory import SharedMemory, nameless_file
from outrider.settings.learning import RewardSettings
from outrider.system.child import Child
from outrider.system.machine import RankInfo
from outrider.system.seeds import Purpose

ENDLESS = ["train", f"{TOYS}:Match", *flags(SMALL)]
ENDLESS += ["--run-dir", "run", "--total-steps", "1G"]
SAME_DATA = [
    ("MiniGrid-Fetch-5x5-N2-v0", {"backend": "gymnasium", "bonus.share": 1, "memory": "gru"}),
    (Aim, {"bonus": "rnd", "bonus.share": 1, "ppo.target_kl": 1e-4, "learning_rate": 0.01}),
    (Match, {"algo": "vpg", "vpg.advantages": "running"}),
    (Match, {"bonus": "rnd", "bonus.share": 1}),
]


def learn_from_share(place):
    """Every rank collects the same four environments, and learns from its share of them alone."""
    from outrider.parallel.all_reduce import AllReduce

    comm, results = place and AllReduce(place), []
    own = slice(2 * place.rank, 2 * place.rank + 2) if place else slice(None)
    for env, settings in SAME_DATA:
        with trainer_for(env, epochs=3, minibatch_size=64, **settings) as trainer:
            whole = trainer.collector.collect()
            arrays = {k: v for k, v in vars(whole).items() if getattr(v, "ndim", 0) > 1}
            share = replace(whole, **{name: each[:, own] for name, each in arrays.items()})
            trainer.collector.collect = lambda *_, share=share: share
            if comm:
                trainer.join(comm)
            metrics, state = trainer.update(0, 1).metrics, trainer.state_dict()
        tensors = {**state["network"], **state["add_ons"]}
        tensors = {name: each for name, each in tensors.items() if torch.is_tensor(each)}
        agreed = {key: metrics[key] for key in ("train/loss", "train/epochs", "reward/unit")}
        results.append(({name: each.numpy() for name, each in tensors.items()}, agreed))
    return results


def test_two_ranks_make_the_update_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    children = [Child(f"rank {rank}", 200) for rank in (0, 1)]
    for rank, child in enumerate(children):
        child.send(Caller, learn_from_share, RankInfo(rank, 2, rank, 2, str(tmp_path / "store")))
        child.send("result")
    alone = learn_from_share(None)
    first, second = [(child.receive(), child.receive(), child.end())[1] for child in children]
    assert_identical(first, second)
    for (weights, metrics), (expected, expected_metrics) in zip(first, alone, strict=True):
        assert metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-5)
        for name in expected:
            np.testing.assert_allclose(weights[name], expected[name], 1e-4, 1e-4, err_msg=name)
    assert first[1][1]["train/epochs"] < 3


class Caller:
    def __init__(self, function, *arguments):
        self.result = lambda: function(*arguments)


class Fingerprint(outrider.Loss):
    """Leaves each process's weights, and what it acted on, in a file."""

    def __init__(self, *spaces_and_features):
        super().__init__(*spaces_and_features)
        self.weight = torch.nn.Parameter(torch.ones(spaces_and_features[-1]))

    def forward(self, batch, outputs):
        seen = batch.inputs.observations["observation"].flatten().tolist()
        Path(f"{os.getpid()}.rank").write_text(json.dumps([self.weight.tolist(), seen]))
        return (outputs.features @ self.weight).square().mean()


def test_local_ranks_hold_one_set_of_weights_and_resume_exactly(capsys):
    settings = {"workers": 2, "bonus": "count", "extra_loss": Fingerprint, "num_steps": 12}
    settings |= {"total_steps": 384, "eval_every": 192}
    run = train(Aim, "whole", **settings)
    (weights, seen), (others, others_seen) = (
        json.loads(e.read_text()) for e in Path().glob("*.rank")
    )
    assert weights == others != [1] * 64
    assert sorted(seen) != sorted(others_seen)
    assert [row["step"] for row in rows(run)] == [96, 192, 288, 384]
    assert len(rows(run, "episodes")) == 384 // 4
    train(Aim, "parts", callback=lambda _: False, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")

    for workers, total in ((1, 432), (3, 576)):
        run = outrider.resume("parts", workers=workers, threads=1, total_steps=total, quiet=True)
        assert run.summary["steps"] == total
    assert run.summary["episodes_restarted_at"] == [384, 432]
    assert "number of workers has changed" in capsys.readouterr().err


def test_another_ranks_exception_is_shown():
    leader = os.getpid()
    with pytest.raises(RunError, match=r"(?s)rank 1 raised.*my own bug"):
        train(lambda: Match() if os.getpid() == leader else Faulty("raise", 20), workers=2)
    assert "my own bug" in summary("run")["reason"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_ends_the_job(number):
    before, ranks = set(psutil.Process().children()), []

    def lose(_):
        ranks.extend(set(psutil.Process().children()) - before)
        ranks[0].send_signal(number)

    with pytest.raises(RunError, match="rank"):
        train(Match, workers=2, callback=lose, **{"parallel.timeout": 5, "env.processes": 0})
    assert (summary("run")["status"], is_alive(ranks[0])) == ("failed", False)


def on_two_machines():
    """Each launcher has a folder of its own, as if they shared no disk."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"]
    torchrun += ["--master-addr=127.0.0.1", "--master-port=29500", "--rdzv-conf=timeout=120"]
    line = [*ENDLESS[:-1], "6400", "--checkpoint.seconds", "0.05", "--resume", "auto"]
    launchers = []
    for node in (0, 1):
        Path(f"machine-{node}").mkdir()
        command = [*torchrun, f"--node-rank={node}", "-m", "outrider", *line]
        launchers.append(subprocess.Popen(command, cwd=f"machine-{node}"))
    wait_until(lambda: updates_logged("machine-0/run") > 5, launchers[0])
    psutil.Process(launchers[1].pid).children()[0].kill()
    assert [each.wait(200) for each in launchers] == [0, 0]


def test_two_torchrun_launchers_carry_on_after_a_rank_is_killed():
    with_loopback_only(on_two_machines)
    train(f"{TOYS}:Match", "whole", workers=2, total_steps=6400)
    assert "Resuming" in Path("machine-0/run/console.log").read_text()
    assert_same_run("whole", "machine-0/run")
    assert not [*Path("machine-1").iterdir()]


def stopped_on_the_second_machine():
    """As a scheduler would start ranks, and warn one of them before a node goes."""
    ranks = []
    for rank in "01":
        place = {"RANK": rank, "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        command = [sys.executable, "-m", "outrider", *ENDLESS]
        ranks.append(subprocess.Popen(command, env=os.environ | place))
    wait_until(lambda: updates_logged("run") > 1, ranks[0])
    ranks[1].terminate()
    assert [each.wait(60) for each in ranks] == [143, 143]


def test_sigterm_to_any_rank_saves_the_run():
    with_loopback_only(stopped_on_the_second_machine)
    assert summary("run")["reason"] == "received SIGTERM"
    assert saved("run")["step"] == rows("run")[-1]["step"]


ASYNC = {"workers": 2, "worker_mode": "async"}


def test_asynchronous_workers_learn_stop_at_an_evaluation_and_resume():
    settings = {**ASYNC, "bonus": "rnd", "eval_every": 640, "eval.stop_at_return": 7.5}
    run = train(lambda: Match(offset=100), total_steps="1M", **settings)
    steps, trainer = run.summary["steps"], saved(run)["trainer"]
    assert (run.summary["status"], run.summary["reason"]) == (
        "finished",
        "an evaluation reached 7.5",
    )
    assert len(rows(run, "episodes")) == steps // 8
    # Each worker's observations and rewards went into the shared statistics.
    assert trainer["network"]["statistics.layers.0._extra_state"]["count"] >= 256 + steps
    assert trainer["streams"]["reward"]["moments"]["count"] >= steps

    more = {"total_steps": steps + 200, "eval.stop_at_return": None}
    run = outrider.resume(run, quiet=True, **more)
    assert (run.summary["steps"], run.summary["episodes_restarted_at"]) == (steps + 256, [steps])
    assert outrider.evaluate(run, 20)["return_mean"] > 5  # chance gives 2.7


class Meeting(Match):
    """Holds the first step until two processes have come so far, however late one starts."""

    def step(self, action):
        if self.np_random_seed % 8 == Purpose.TRAINING:
            Path(f"{os.getpid()}.here").touch()
            wait_until(lambda: len([*Path().glob("*.here")]) == 2)
        return super().step(action)


def test_a_worker_counts_the_steps_that_another_made_since_it_acted():
    settings = {**ASYNC, "env.processes": 0, "rollout.warmup_steps": 0}
    run = train(Meeting, total_steps=128, **settings)
    assert max(row["train/policy_lag"] for row in rows(run)) > 0


def dying_in_a_turn():
    """The first worker to publish its fifth step writes garbage, and is killed holding the lock."""
    write = SharedMemory._write

    def write_or_die(self, region):
        if region.version == 5 and region is self._regions[0] and not Path("killed").exists():
            Path("killed").touch()
            region.copies[0][0].fill_(torch.nan)
            os.kill(os.getpid(), signal.SIGKILL)
        write(self, region)

    if os.getpid() != int(Path("main").read_text()) and write.__name__ == "_write":
        SharedMemory._write = write_or_die
    return Aim()


def test_a_worker_that_is_killed_holding_the_lock_is_replaced(capsys):
    Path("main").write_text(str(os.getpid()))
    run = train(dying_in_a_turn, total_steps=1280, **ASYNC)
    assert "replacing a worker" in capsys.readouterr().err
    assert (run.summary["status"], run.summary["steps"]) == ("finished", 1280)
    assert np.isfinite(outrider.load(run).value([0.0]))


def test_a_worker_that_keeps_dying_fails_the_run_with_its_traceback():
    settings = {"worker_mode": "async", "total_steps": 640, "rollout.warmup_steps": 0}
    with pytest.raises(RunError, match=r'(?s)3 times.*toys.py", line.*my own bug'):
        train(lambda: Faulty("raise", 5), **settings)


@pytest.mark.parametrize("kernels", [True, False])
def test_workers_share_steps_and_statistics_but_never_a_non_finite_gradient(kernels):
    made = partial(trainer_for, Aim, speed={"kernels": kernels})
    with made() as one, made(seed=1) as other, nameless_file() as file:
        for trainer in (one, other):
            trainer.join(SharedMemory(trainer, file.fileno()))
        comm = other.estimator.comm
        comm.pull_all()
        metrics = one.update(0, 1).metrics
        other.update(0, 1)
        assert set(comm.lags) == {metrics["train/epochs"]}
        one.estimator.comm.pull_all()
        assert_identical(one.network.state_dict(), other.network.state_dict())
        assert one.streams["reward"].moments.count == 128

        good, phase = one.optimizers["network"].weights.clone(), other.phases[0]
        run = phase.run
        phase.run = lambda given: run(replace(given, returns=given.returns * np.inf))
        other.estimator.reward = RewardSettings()  # without PopArt, which rescales the weights
        with pytest.raises(NonFiniteError, match="non-finite"):
            other.update(0, 1)
        for trainer in (one, other):
            trainer.estimator.comm.pull_all()
            assert trainer.optimizers["network"].weights.equal(good)


def test_no_worker_outlives_sigkill(start):
    process = start(*ENDLESS, "--workers", 2, "--worker-mode", "async")
    wait_until(lambda: updates_logged("run") > 1, process)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_alive, workers)), seconds=20)
