"""The report page, and its diagnoses."""

import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows, train
from toys import Counting, Forever, Match, Noise

import outrider
from outrider.runs.directory import RunDirectory
from outrider.tools.report.diagnoses import diagnose
from outrider.tools.report.history import History, interquartile_band

HOSTILE = "<img src=x onerror=alert(1)> $\\x$ {{7*7}}"
CUT_AT_8 = {"eval_every": 1280, "eval.max_episode_steps": 8}
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Coin(Forever):
    """Pays at random, whatever is done."""

    def outcome(self, action):
        return self.np_random.normal(), True, False


class Fading(outrider.Bonus):
    size = 1.0

    def score(self, rollout):
        self.size /= 2
        return self.size * torch.rand(rollout.shape)


@pytest.mark.parametrize(
    ("title", "env", "settings"),
    [
        ("No reward", lambda: Counting(reward=0), {}),
        ("No reward", "MountainCar-v0", {}),
        ("Evaluation episodes were truncated", lambda: Counting(9), CUT_AT_8),
        ("Entropy collapsed", Coin, {"learning_rate": 1, "ent_coef": 0}),
        ("The bonus died", Noise, {"bonus": Fading}),
        ("KL is too high", Noise, {"ent_coef": 0.3, "epochs": 30, "ppo.clip": 3}),
        ("The critic explains nothing", Coin, {}),
    ],
)
def test_each_diagnosis_has_a_run_that_triggers_it(title, env, settings):
    train(env, total_steps=1280, **settings)
    assert any(e.title.startswith(title) for e in diagnose(History.read(RunDirectory(Path("run")))))


@pytest.mark.parametrize("env", [Match, "CartPole-v1"])
def test_a_healthy_run_triggers_none(env):
    train(env, total_steps=12_800, num_steps=32, bonus="rnd")
    assert not [*diagnose(History.read(RunDirectory(Path("run"))))]


def test_an_algorithm_need_not_log_kl_or_entropy():
    train(Match, total_steps=640)
    history = History.read(RunDirectory(Path("run")))
    for row in history.rows:
        del row["train/kl"], row["train/entropy"]
    assert not any("KL" in each.title or "Entropy" in each.title for each in diagnose(history))


def test_the_interquartile_mean_ignores_outliers_and_lies_in_its_interval():
    middle, low, high = interquartile_band(np.array([[-100.0, 1, 2, 3, 4, 5, 6, 100]]).T)
    assert low < middle == 3.5 < high
    assert np.ptp(interquartile_band([np.array([2.0])])) == 0


def test_visits_are_where_the_agent_went():
    for backend in ("envpool", "gymnasium"):
        run = train("MiniGrid-Empty-5x5-v0", backend, backend=backend, total_steps=640)
        visits = rows(run, "visits")
        cells = {(x, y) for row in visits for x, y, _ in row["cells"]}
        assert cells == {(x, y) for x in (1, 2, 3) for y in (1, 2, 3)}
        at_goal = sum(n for row in visits for *place, n in row["cells"] if place == [3, 3])
        assert at_goal == sum(episode["success"] for episode in rows(run, "episodes"))


@pytest.mark.parametrize(
    ("env", "caption"),
    [
        ("CrafterReward-v1", "The 22 achievements"),
        ("ALE/MontezumaRevenge-v5", "Rooms that the agent"),
    ],
)
def test_exploration_is_shown_for_its_family(env, caption, command):
    train(env, num_envs=1, total_steps=16, max_episode_steps=7, bonus="none", epochs=1)
    assert command("report", "run")[0] == 0
    assert caption in Path("run/report.html").read_text()


PROBE = """<iframe src="page.html" width=1200 onload="setTimeout(() => {
  const page = this.contentDocument, all = (tag) => [...page.querySelectorAll(tag)];
  document.body.textContent = JSON.stringify({
    images: all('img').map((image) => image.naturalWidth), videos: all('video').length,
    text: page.body.innerText.replace(/[<>&]/g, '?'), overflow: page.body.scrollWidth > 1200,
  })}, 1000)"></iframe>"""


def test_the_page_compares_seeds_offline_and_keeps_names_as_text(command):
    for seed, bonus in [(0, "none"), (1, "none"), (0, "count")]:
        folder = f"all/{HOSTILE}/{bonus}-{seed}"
        train("MiniGrid-Empty-5x5-v0", folder, seed=seed, bonus=bonus, total_steps=512, epochs=1)
    with Path(folder, "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 576, "tim')  # a run in progress
    assert command("report", "all", "--out", "page.html", "--share-strings")[0] == 0
    page = Path("page.html").read_text()
    assert "<img src=x" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    plots = [b64decode(each) for each in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    assert plots and not any(b"mathdefault" in each for each in plots)
    if not CHROMIUM:
        pytest.skip("there is no Chromium")
    Path("probe.html").write_text(PROBE)
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    options += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    options += " user-data-dir=profile virtual-time-budget=5000" + " no-sandbox" * (
        os.geteuid() == 0
    )
    line = [
        CHROMIUM,
        *(f"--{each}" for each in options.split()),
        Path("probe.html").resolve().as_uri(),
    ]
    dom = subprocess.run(line, capture_output=True, text=True, timeout=120).stdout
    shown = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert len(shown["images"]) > 12 and all(shown["images"])
    assert (shown["videos"], shown["overflow"]) == (2, False)
    assert re.search(r"bonus none\t2\t", shown["text"])  # two seeds in one group
    for words in ("Cells that the agent reached", "bonus.name", "Where the time went", "{{7*7}}"):
        assert words in shown["text"]
