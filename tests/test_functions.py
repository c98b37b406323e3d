"""Every command is a function, which takes an agent for its run and works in a notebook."""

import copy
import inspect
import io
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import minari
import pytest
import torch
from helpers import rows, saved, train
from toys import Counting, Match, Toy

import outrider
from outrider.cli.parser import SETTING, _commands


class Paid(Toy):
    """Pays the action, once."""

    def outcome(self, action):
        return float(action), True, False


def prefer(agent, action):
    bias = [each for each in agent.module.policy_head.parameters() if each.shape == (2,)]
    bias[0].data[:] = torch.eye(2)[action] * 50


def test_each_command_has_a_function_with_its_options_documented():
    for name, parser in _commands()[1].items():
        if name != "presets":
            function = getattr(
                outrider, {"eval": "evaluate", "import": "import_agent"}.get(name, name)
            )
            parameters = inspect.signature(function).parameters
            options = {each.dest for each in parser._actions if SETTING not in each.dest}
            assert options - {"help", "as_json"} <= parameters.keys(), name
            assert [each for each in parameters if each not in function.__doc__] == [], name


def test_an_agent_stands_for_its_run_with_the_weights_that_it_has_now():
    agent = outrider.load(train(lambda: Paid(), total_steps=64))
    for action in (0, 1):
        prefer(agent, action)
        assert outrider.evaluate(agent, 8)["return_mean"] == action
    assert 0 < outrider.evaluate("run", 64)["return_mean"] < 1
    assert outrider.collect(agent, out="data", episodes=3)["return_mean"] == 1
    assert minari.MinariDataset("data/data").total_episodes == 3
    assert outrider.publish(agent, to=Path("agent"), quiet=True) == "agent"
    assert outrider.load("agent").module.state_dict().keys() == agent.module.state_dict().keys()
    assert outrider.evaluate("agent", 32, env=Paid)["return_mean"] == 1
    assert isinstance(outrider.make_env(agent).unwrapped, Paid)
    assert outrider.report(agent).samefile("run/report.html")
    with pytest.raises(outrider.UsageError, match="one agent, or several runs"):
        outrider.publish([agent, "run"], to="both")


def test_a_callback_can_evaluate_and_edit_the_live_agent():
    class Editing(outrider.Callback):
        def on_update(self, training):
            prefer(training.agent, 1)
            training.log("score", outrider.evaluate(training.agent, 8)["return_mean"])

    log = rows(train(Paid, callback=Editing, total_steps=128))
    assert (log[0]["custom/score"], log[1]["reward/raw_mean"]) == (1, 1)


def test_the_module_is_plain():
    module = outrider.load(train("MiniGrid-Empty-5x5-v0", total_steps=64)).module
    assert not any(type(each).__module__.startswith("outrider.fast") for each in module.modules())
    torch.save(copy.deepcopy(module), io.BytesIO())


def test_check_and_sweep_give_what_they_found():
    assert outrider.check(Counting, env_kwargs={"reward": float("nan")})[0].level == "problem"
    Path("mine.toml").write_text(
        'env = "toys:Counting"\ntotal_steps = 16\nnum_envs = 1\nnum_steps = 16\neval_every = 0\n'
        '[grid]\nwrappers = ["gymnasium.wrappers:ClipReward(max_reward=0.5)"]'
    )
    with pytest.raises(outrider.UsageError, match="trust_code=True"):
        outrider.sweep("mine.toml")
    (trial,) = outrider.sweep("mine.toml", out="found", jobs=1, trust_code=True, quiet=True)
    assert (trial.status, trial.scores) == ("finished", [2.5])


def test_in_a_notebook_there_is_a_bar_and_an_interrupt_returns_the_run(monkeypatch, capsys):
    drawn = []

    def display(data, **_):
        drawn.append(data)
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    handlers = [*map(signal.getsignal, signal.Signals)]

    def interrupt(metrics):
        if metrics["step"] == 128:
            signal.raise_signal(signal.SIGINT)

    small = {"num_envs": 4, "num_steps": 16, "total_steps": 640}
    run = outrider.train(Match, callback=interrupt, **small)
    assert (run.summary["status"], saved(run)["step"]) == ("stopped", 128)
    assert '<progress value="0.2000">' in drawn[-1]["text/html"]
    assert "Training " not in capsys.readouterr().out
    assert handlers == [*map(signal.getsignal, signal.Signals)]
