"""Nothing that leaves a run's folder carries the user's strings, and nothing plays without them."""

import re
import shutil
from base64 import b64decode
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import SMALL, flags, train

import outrider
from outrider import UsageError
from outrider.config.sharing import WITHHELD, shareable
from outrider.experiment.saved import SavedRun
from outrider.tools import publish

SOURCE = """
import gymnasium as gym, outrider, torch, toys

class Env(toys.Counting):
    def __init__(self, pay="a", length=5, name="", **more):
        super().__init__(length, reward=len(pay))
        self.name = name
    def outcome(self, action):
        if self.name == "canary-failure" and self.t == 70:
            raise KeyError(self.name)
        return super().outcome(action)
    def render(self):
        raise OSError(__file__)

class Double(gym.RewardWrapper):
    def __init__(self, env, token="", times=1):
        super().__init__(env)
        self.reward = lambda reward: reward * times

class Note(outrider.Callback):
    def __init__(self, url): pass

class Noting:
    def get_extra_state(self): return {"file": __file__}
    def set_extra_state(self, state): pass

class Bonus(Noting, outrider.Bonus):
    def __init__(self, observation_space, action_space, table=""):
        super().__init__(observation_space, action_space)
    def score(self, rollout): return torch.ones(rollout.shape)

class Encoder(torch.nn.Linear):
    def __init__(self, space, weights=""): super().__init__(1, 4)

class NotingEncoder(Noting, Encoder): pass
"""
FILE, ACCOUNT = "canary-folder/sim.py", 481516234299
BRIEF = {"total_steps": 64, "epochs": 1, "speed.fast_paths": False}


@pytest.fixture(autouse=True)
def simulator(own_folders, monkeypatch):
    Path(FILE).parent.mkdir()
    Path(FILE).write_text(SOURCE)
    monkeypatch.setattr(publish, "MAX_FRAMES", 2)


def canaries_in(place):
    """Search every byte, also of a page's pictures."""
    files = [Path(place)] if Path(place).is_file() else Path(place).rglob("*.*")
    data = b" ".join(each.read_bytes() for each in files)
    data += b" ".join(map(b64decode, re.findall(rb'base64,([^"]+)', data)))
    others = [str(ACCOUNT), str(Path.cwd().parent), "99, 97, 110"]
    found = {each.decode() for each in re.findall(rb"canary-([a-z]+)", data)}
    return found | {each for each in others if each.encode() in data}


@pytest.mark.parametrize(
    "value",
    [
        "text",
        Path("data"),
        {"name": 1},
        [1, ("text",)],
        ACCOUNT,
        float(ACCOUNT),
        np.array([ACCOUNT]),
        [*b"hunter2"],
        np.frombuffer(b"hunter2", np.uint8),
    ],
)
def test_an_argument_that_may_be_private_is_withheld(value):
    shown = shareable({"env.kwargs": {"map_name": value, "size": 8}})
    assert shown == {"env.kwargs": {"map_name": WITHHELD, "size": 8}}


def test_plain_arguments_and_the_names_of_code_are_kept():
    plain = {"size": 8, "dt": 1 / 60, "cap": 10**7, "wet": True, "goal": [3, 4], "map_name": "8x8"}
    kept = {"env.kwargs": plain, "env.id": "ALE/Pong-v5", "bonus.name": "lab.new:Bonus(k=(1, 2))"}
    assert shareable(kept) == kept
    references = {
        "../a (b)/w.py:W(key=b'x', n=1)": "w.py:W(key='<withheld>', n=1)",
        "C:\\Users\\me\\w.py:W": "w.py:W",
        "<python>:<lambda>#0a1b(key='x')": "<python>:<lambda>(key='<withheld>')",
        "w.py:W(key='x'": "<withheld>:<withheld>",
    }
    assert shareable({"env.wrappers": [*references]}) == {"env.wrappers": [*references.values()]}


def test_no_output_has_the_users_strings_unless_they_are_asked_for():
    outrider.collect(train(f"{FILE}:Env", "canary-source", **BRIEF), "canary-shown", 1)
    kwargs = {"pay": "canary-key", "deep": ({"canary-name": Path("canary-path")},), "id": ACCOUNT}
    kwargs |= {"canary-top": 1, "raw": np.frombuffer(b"canary", np.uint8)}
    run = train(
        f"{FILE}:Env",
        "canary-run",
        env_kwargs=kwargs,
        wrappers=f"{FILE}:Double(token='canary-wrapper')",
        bonus=f"{FILE}:Bonus(table='canary-bonus')",
        callback=f"{FILE}:Note(url='canary-callback')",
        init_from="canary-source",
        demonstrations="canary-shown",
        imitation={"pretraining": 1},
        eval_every=64,
        eval={"env": f"{FILE}:Env", "env_kwargs": {"pay": "canary-eval"}, "dataset": True},
        **BRIEF,
    )
    with pytest.raises(Exception, match="canary-failure"):
        kwargs = {"name": "canary-failure", "length": 99}
        train(f"{FILE}:Env", "canary-trial", env_kwargs=kwargs, epochs=1, total_steps=640)
    outrider.publish(run, to="agent", episodes=1)
    outrider.collect(run, "data", 1)
    page = outrider.report(run, "canary-trial")
    assert "The run failed" in page.read_text()
    for place in ("agent", "data", page, "canary-run/datasets"):
        assert canaries_in(place) == set(), place
    assert outrider.load("agent").predict(np.zeros(1))[0] in (0, 1)

    outrider.publish(run, to="whole", episodes=1, share_strings=True)
    outrider.collect(run, "all", 1, share_strings=True)
    asked = {"key", "name", "path", "top", "wrapper", "bonus", "callback", "source", "shown"}
    assert canaries_in("whole") >= {*asked, "eval", "folder", str(ACCOUNT), "99, 97, 110"}
    assert canaries_in("all") >= {"run", "folder"}


def test_a_published_agent_plays_its_own_task_or_names_what_it_lacks(command):
    kwargs = {"pay": "abc", "name": "mine", "length": 4}
    wrapper = f"{FILE}:Double(token='mine', times=2)"
    run = train(f"{FILE}:Env", env_kwargs=kwargs, wrappers=wrapper, bonus=f"{FILE}:Bonus", **BRIEF)
    outrider.publish(run, to="agent", episodes=1)
    card = Path("agent/README.md").read_text()
    assert """--env-kwargs '{"pay": ..., "name": ...}'""" in card
    assert '--wrapper "sim.py:Double(token=..., times=2)"' in card
    shutil.copy(FILE, "sim.py")
    small = flags({**SMALL, **BRIEF})
    for line in [
        ["eval", "agent"],
        ["eval", "agent", "--env", f"{FILE}:Env"],
        ["collect", "agent", "--episodes", 1, "--out", "data"],
        ["train", "--config", "agent/config.toml"],
        ["train", "sim.py:Env", "--init-from", "agent", *small],
    ]:
        status, _, error = command(*line, "--trust-code", "--env-kwargs", '{"name": "x"}')
        assert (status, """--env-kwargs '{"pay": ...}'""" in error) == (2, True), line
    with pytest.raises(UsageError, match='"pay"'):
        outrider.make_env("agent", trust_code=True)
    given = {"env_kwargs": {"pay": "xyz", "name": "x"}, "trust_code": True}
    with pytest.raises(UsageError, match=r"Double\(token=\.\.\."):
        outrider.evaluate("agent", **given)
    given["wrappers"] = [wrapper]
    assert outrider.evaluate("agent", 1, env=f"{FILE}:Env", **given)["return_mean"] == 3 * 4 * 2
    again = outrider.train(config="agent/config.toml", quiet=True, **given)
    assert again.summary["return_mean"] == 3 * 4 * 2
    assert SavedRun.open("agent", "latest", True).overlay()[1] is None


def test_an_encoder_is_never_published_with_text_or_built_without_it():
    encoder = f"{FILE}:Encoder(weights='canary-weights')"
    outrider.publish(train(f"{FILE}:Env", encoder=encoder, **BRIEF), to="agent", episodes=1)
    assert canaries_in("agent") == set()
    assert 'encoder="sim.py:Encoder(weights=...)"' in Path("agent/README.md").read_text()
    with pytest.raises(UsageError, match=r"weights=\.\.\."):
        outrider.load("agent", trust_code=True)
    outrider.load("agent", encoder=encoder)
    run = train(f"{FILE}:Env", "noting", encoder=f"{FILE}:NotingEncoder", **BRIEF)
    with pytest.raises(UsageError, match="--share-strings"):
        outrider.publish(run, to="other", episodes=1)


@pytest.mark.parametrize("reward", [2, ACCOUNT])
def test_a_dataset_has_a_registration_only_if_its_arguments_are_plain(reward, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", "toys:Counting", kwargs={"reward": reward})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    outrider.collect(train(spec.id, **BRIEF), "data", 1)
    assert canaries_in("data") == set()
    assert (minari.MinariDataset("data/data").env_spec is None) == (reward == ACCOUNT)
