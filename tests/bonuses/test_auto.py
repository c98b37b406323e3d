"""`--bonus auto`: when a run explores, what it counts, and when it stops."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from helpers import plan, rows, saved, train, trainer_for, untimed
from toys import Counting, Forever, Toy

import outrider
from outrider.explore.bonuses.tile_coding import TileCoder, step_statistics
from outrider.learn import fading
from outrider.parallel.shared_memory import SharedMemory, nameless_file


class Paying(Toy):
    """Wanders, and `pay(self, action)` gives the reward and whether the episode terminates."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, pay):
        self.pay = pay

    def outcome(self, action):
        reward, terminated = self.pay(self, float(action[0]))
        return float(reward), bool(terminated), self.t == 20


def chance(env, share):
    return env.np_random.random() < share


@pytest.mark.parametrize(
    ("pay", "usual", "weight"),
    [
        (lambda env, a: (0, env.t == 3), 0, 0.5),
        (lambda env, a: (-0.1, False), -0.1, 0.5),
        (lambda env, a: (1, False), 1, 0.5),
        (lambda env, a: (-chance(env, 0.7), False), 0, 2),
        (lambda env, a: (-(env.t == 5), env.t == 5), 0, 0.5),
        (lambda env, a: (-1 - 0.1 * a**2, False), -1, 2),
        (lambda env, a: (np.exp(-40 - env.t + a), False), 0, 0.5),
    ],
    ids=["nothing", "a step cost", "a constant", "bumps", "pits", "effort", "a far tail"],
)
def test_it_explores_where_reward_tells_nothing(pay, usual, weight):
    planned = plan(lambda: Paying(pay))
    bonus = planned.config.bonus
    assert (bonus.name, bonus.weight) == ("tiling", weight)
    assert bonus.fade_above == pytest.approx(usual)
    assert any("Exploring, because in all of 2,048" in notice.text for notice in planned.notices)


class Choosing(Toy):
    def __init__(self, rewards):
        self.rewards, self.action_space = rewards, spaces.Discrete(len(rewards))

    def outcome(self, action):
        return self.rewards[action], False, self.t == 20


def test_no_action_is_left_out_of_random_play():
    for paying in np.eye(10):
        assert plan(lambda paying=paying: Choosing(paying)).config.bonus.name == "none"
    assert plan(lambda: Choosing(-np.arange(10.0))).config.bonus.fade_above == 0


def test_a_passing_error_does_not_turn_exploring_off():
    def pay(env, a):
        env.steps = getattr(env, "steps", 0) + 1
        if env.steps == 1500:  # only the survey plays one instance for so long
            raise ConnectionError("no answer")
        return 0, False

    run = train(lambda: Paying(pay), **{"env.action_scale": 1})
    assert saved(run)["config"]["bonus.name"] == "tiling"
    assert "no answer" in (run.dir / "console.log").read_text()


def test_a_bonus_setting_is_noted_and_not_refused_where_no_bonus_is_added():
    run = train("CartPole-v1", **{"bonus.weight": 3})
    assert "nothing reads bonus.weight" in (run.dir / "console.log").read_text()
    assert outrider.resume(run.dir, total_steps=512, quiet=True).summary["steps"] == 512


def test_a_slow_survey_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("outrider.runs.console.SECONDS_BETWEEN_LINES", 0)
    outrider.train(lambda: Paying(lambda env, a: (0, False)), total_steps=1, eval_every=0)
    assert "Looking for reward  50%" in capsys.readouterr().out


@pytest.mark.parametrize(
    "pay",
    [
        lambda env, a: (chance(env, 0.02), False),
        lambda env, a: (env.np_random.random(), False),
        lambda env, a: (-env.np_random.random(), False),
        lambda env, a: (-((a - 0.1) ** 2), False),
        lambda env, a: (1, chance(env, 0.05)),
        lambda env, a: (-1, chance(env, 0.05)),
    ],
    ids=["prizes", "dense", "a dense cost", "a best action", "survival", "a near goal"],
)
def test_it_adds_nothing_where_reward_can_be_followed(pay):
    assert plan(lambda: Paying(pay)).config.bonus.name == "none"


def test_it_adds_nothing_where_there_is_nothing_to_see_or_the_preset_says_so():
    assert plan(lambda: Forever(reward=0.0)).config.bonus.name == "none"
    assert plan("MountainCar-v0", preset="vpg").config.bonus.name == "none"
    asked = plan("MountainCar-v0", preset="vpg", bonus={"name": "auto", "weight": 3}).config.bonus
    assert (asked.name, asked.weight, asked.fade_above) == ("tiling", 3, -1)


def test_a_dense_run_is_the_one_without_a_bonus():
    runs = [untimed(train("Pendulum-v1", name, bonus=name)) for name in ("auto", "none")]
    assert runs[0] == runs[1]


@pytest.mark.parametrize(("unaided", "weights"), [(1, [0, 1, 0, 0]), (3, [0, 0, 0, 0])])
def test_the_bonus_waits_fades_with_successes_and_then_is_not_computed(
    unaided, weights, monkeypatch
):
    monkeypatch.setattr(fading, "SUCCESSES", 12)  # four environments have one each in a rollout
    monkeypatch.setattr(fading, "UNAIDED", unaided)
    run = train(Counting, total_steps=256, bonus={"name": "tiling", "fade_above": 0.5, "weight": 3})
    assert [row["bonus/weight"] for row in rows(run)] == pytest.approx(weights)
    assert [row["bonus/raw_max"] > 0 for row in rows(run)] == [unaided == 1] * 2 + [False] * 2


def test_the_critic_no_longer_fits_a_bonus_that_is_gone():
    with trainer_for(Counting, bonus={"name": "tiling", "fade_above": 0.5}) as trainer:
        rollout = trainer.collector.collect()
        rewards = np.ones((*rollout.shape, 2))
        for successes, is_fitted in [(0, True), (fading.SUCCESSES, False)]:
            trainer.streams["bonus"].successes = successes
            own = trainer.estimator.estimate(rollout, rewards)
            assert (own.returns != own.values).any(axis=(0, 1)).tolist() == [True, is_fitted, True]


@pytest.mark.parametrize(
    ("successes", "asked", "used"), [(0, 0.8, 0.8), (1, 0.8, 0.95), (20, 0.8, 0.8), (1, 1, 1)]
)
def test_only_the_first_successes_are_credited_with_the_longer_lambda(successes, asked, used):
    reward = {"gamma": "auto", "gae_lambda": asked, "value_lambda": 0.95}
    settings = {"bonus": {"name": "tiling", "fade_above": 2}, "reward": reward}
    with trainer_for(Forever, **settings) as trainer:
        rollout, trainer.streams["bonus"].successes = trainer.collector.collect(), successes
        nothing, values = np.zeros((*rollout.shape, 2)), rollout.values.numpy()
        paid = nothing.copy()
        paid[3] = 1
        less, more = (trainer.estimator._estimate(rollout, r, values)[0] for r in (nothing, paid))
    decays = np.array([0.99 * used, 0.99 * asked, 0.999 * used])  # task, bonus, long horizon
    assert (more - less)[:4, 0] == pytest.approx(decays ** np.array([[3], [2], [1], [0]]))


def test_asynchronous_workers_count_successes_together_and_for_the_process_that_saves():
    made = partial(trainer_for, Counting, bonus={"name": "tiling", "fade_above": 0.5})
    with made() as main, made(seed=1) as one, made(seed=2) as other, nameless_file() as file:
        for trainer in (main, one, other):
            trainer.join(SharedMemory(trainer, file.fileno()))
        one.update(0.5, 1)
        other.update(0.5, 1)
        main.comm.pull_all()
        assert main.capture()["streams"]["bonus"]["successes"] == 2 * 4  # one an environment


def test_a_long_run_waits_no_longer_than_a_set_number_of_steps(monkeypatch):
    monkeypatch.setattr(fading, "MAX_WAIT", 100)
    settings = {"total_steps": 10**8, "callback": lambda log: log["step"] < 256}
    run = train(Counting, bonus={"name": "tiling", "fade_above": 1, "weight": 1}, **settings)
    assert [row["bonus/weight"] for row in rows(run)] == [0, 0, 1, 1]


@pytest.mark.parametrize(("usual", "weights"), [(1, [0, 1, 1, 1]), (2, [1, 0.5, 0, 0])])
def test_with_penalties_it_begins_at_once_and_is_gone_by_the_middle(usual, weights):
    bonus = {"name": "tiling", "fade_above": usual, "weight": 1}
    assert [row["bonus/weight"] for row in rows(train(Counting, total_steps=256, bonus=bonus))] == (
        weights
    )


def test_tiling_matches_counting_with_dictionaries():
    with trainer_for("outrider/DeepChain-v0", bonus="tiling", max_episode_steps=11) as trainer:
        (bonus,), counts, visited = trainer.bonuses, {}, {}
        for _ in range(3):
            rollout = trainer.collector.collect()
            scores = trainer.streams["bonus"].source(rollout)
            cells = [{*enumerate(row)} for row in bonus._coder.cells(np.eye(25), 12).tolist()]
            before, after = (
                seen["observation"].view(rollout.shape).numpy().astype(int)
                for seen in (rollout.observations(), rollout.next_observations())
            )
            new = {}
            for t, n in np.ndindex(rollout.shape):
                if rollout.starts[t, n]:
                    visited[n] = {(k, cell % 256) for k, cell in cells[before[t, n]]}
                new[t, n] = [
                    (k, c) for k, c in cells[after[t, n]] if (k, c % 256) not in visited[n]
                ]
                visited[n] |= {(k, cell % 256) for k, cell in new[t, n]}
                counts |= {key: counts.get(key, 0) + 1 for key in new[t, n]}
            expected = np.array([sum(counts[key] ** -0.5 for key in keys) for keys in new.values()])
            np.testing.assert_allclose(scores.ravel(), expected / expected.mean(), rtol=1e-5)


def test_cells_follow_neither_units_nor_noise():
    rng = np.random.default_rng(0)
    seen = np.column_stack([rng.normal(size=500).cumsum(), rng.random(500), np.zeros(500)])

    def cells(inputs, fitted):
        return TileCoder(step_statistics(fitted[:-1], fitted[1:]), seed=0).cells(inputs, 12)

    plain, scaled = cells(seen, seen), seen * [1024, 1, 1]
    assert (cells(scaled, scaled) == plain).all()
    assert (cells(seen * [1, 0, 1], seen) == plain).all()
    for moved in ([100, 0, 0], [0, 0, 1]):  # far away, or in what had never moved
        assert (cells(seen + moved, seen) != plain).mean() > 0.5


@pytest.mark.parametrize("env", ["outrider/DeepChain-v0", "outrider/NoisyMaze-v0"])
def test_a_far_reward_is_learned_with_no_option(env):
    options = {"run_dir": "run", "threads": 1, "eval_every": 0, "quiet": True}
    run = outrider.train(env, total_steps=100_000, stop_at_success=0.9, **options)
    assert run.summary["success_rate"] >= 0.9


@pytest.mark.parametrize("bonus", [{"name": "rnd"}, {"name": "tiling", "fade_above": 1}])
def test_any_bonus_ends_when_it_is_told_to_and_then_is_not_computed(bonus):
    run = train(Counting, total_steps=512, bonus=bonus | {"weight": 2, "until": 0.75})
    assert [row["bonus/weight"] for row in rows(run)][1:] == [2, 2, 2, 2, 1, 0, 0]
    assert [row["bonus/raw_max"] > 0 for row in rows(run)] == [True] * 6 + [False] * 2


@pytest.mark.parametrize("name", ["rnd", "count"])
def test_a_bonus_that_has_ended_trains_no_more_and_its_run_resumes(name):
    run = train(Counting, total_steps=256, bonus={"name": name, "until": 0.25})
    outrider.resume(run, env=Counting, total_steps=384, quiet=True)
    assert ["bonus/loss" in row for row in rows(run)] == [True] + [False] * 5


def test_a_bonus_that_ends_early_begins_with_its_whole_weight():
    run = train(Counting, total_steps=256, bonus={"name": "rnd", "weight": 2, "until": 0.1})
    assert [row["bonus/weight"] for row in rows(run)] == [2, 0, 0, 0]
