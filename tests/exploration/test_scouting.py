"""Scouting: restoring, the search, retracing, and what is said of its scores."""

import itertools
import json
import random
import re
import threading
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import gymnasium as gym
import helpers
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_identical, plan, rows, saved, summary, untimed
from toys import Masked, Toy
from vectors import sync

import outrider
from outrider.errors import UsageError
from outrider.experiment.workers import open_workers
from outrider.explore.go_explore import curriculum, paths, robustification, search, trajectories
from outrider.explore.go_explore.archive import Archive, Cell
from outrider.explore.go_explore.cells import CellEncoder
from outrider.explore.go_explore.shortening import Shortener
from outrider.learn.streams import Stream
from outrider.runs.console import Console
from outrider.spaces.spaces import Spaces

CHAIN = "outrider/DeepChain-v0"


class Corridor(Toy):
    """Action 1 goes on, and 0 back. The far end pays 1, and a shortest way there has 12 steps."""

    observation_space = spaces.Box(0, 12, (1,), np.float32)

    def begin(self):
        self.at = 0

    def observe(self):
        return np.array([self.at], np.float32)

    def outcome(self, action):
        self.at = max(0, self.at + 2 * int(action) - 1)
        return float(self.at == 12), self.at == 12, self.t == 60


class Cloning(Corridor):
    def clone_state(self):
        return self.at, self.t

    def restore_state(self, state):
        self.at, self.t = state


class Forgetful(Cloning):
    def restore_state(self, state):
        self.t = state[1]


class Locked(Corridor):
    def __init__(self):
        self.lock = threading.Lock()


class Pickled(Corridor, gym.utils.EzPickle):
    """As MuJoCo and Box2D do, a copy silently starts anew."""

    at = t = 0

    def __init__(self):
        gym.utils.EzPickle.__init__(self)


class Windy(Corridor):
    """A gust from the global generator may blow it back."""

    def outcome(self, action):
        return super().outcome(action and random.random() > 0.1)


class Unseeded(Corridor):
    """No seed decides its gusts, or its view."""

    resets = itertools.count()

    def begin(self):
        self.at, self.rng = 0, np.random.default_rng(next(Unseeded.resets))
        self.zoom = self.rng.uniform(0.9, 1)

    def observe(self):
        return np.float32([self.zoom * self.at + 1 - self.zoom])

    def outcome(self, action):
        return super().outcome(action and self.rng.random() > 0.1)


class Hopeless(Unseeded, Locked):
    pass


class Tempting(Corridor):
    """Action 2 is a lottery that rarely pays 50, and 3 ends the episode. Steps cost a little."""

    action_space = spaces.Discrete(4)

    def outcome(self, action):
        if action == 2:
            return 50.0 if self.np_random.random() < 0.02 else -0.1, False, self.t == 60
        reward, *ends = super().outcome(action) if action < 2 else (0, True, False)
        return reward - 0.1 * (action < 2), *ends


class Toll(Corridor):
    """Each step on to the middle costs 2, and the far end pays 100."""

    def outcome(self, action):
        reward, *ends = super().outcome(action)
        return 100 * reward - 2 * (self.at == 6 and action == 1), *ends


class Keyed(Corridor):
    """The key, at the far end, pays. So does the way back, which looks as the way there did."""

    observation_space = spaces.Dict(at=spaces.Discrete(13), noise=spaces.Box(0, 1, (4,)))

    def begin(self):
        self.at, self.has_key = 0, False

    def observe(self):
        return {"at": self.at, "noise": self.np_random.random(4, np.float32)}

    def outcome(self, action):
        self.at = int(np.clip(self.at + 2 * int(action) - 1, 0, 12))
        is_taken, is_home = self.at == 12 and not self.has_key, self.at == 0 and self.has_key
        self.has_key |= is_taken
        return float(is_taken or is_home), is_home, self.t == 60


class Paying(Corridor):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (2,))

    def begin(self):
        self.at = np.zeros(2, np.float32)

    def observe(self):
        return self.at

    def outcome(self, action):
        self.at = self.at + action
        return max(0.0, float(action[0])), False, self.t == 200


def train(env, run_dir="run", **settings):
    own = {"imitation": {"pretraining": 2, "batches": 1, "batch_size": 8}, "epochs": 1}
    return helpers.train(env, run_dir, **(own if "scout" in settings else {}) | settings)


@contextmanager
def scouted(env, steps, total=None, **settings):
    """A run that has spent so many steps of its search."""
    scout = {"steps": total or steps, **settings.pop("scout", {})}
    with learner_for(env, scout=scout, total_steps=10**6, **settings) as learner:
        step = 0
        while step < steps:
            step += learner.update(step, 10**6).steps
        yield learner


@contextmanager
def learner_for(env, **settings):
    settings = {**helpers.SMALL, "imitation": {"pretraining": 0}, **settings}
    with open_workers(helpers.plan(env, **settings), Console(quiet=True)) as (_, learner):
        learner.begin()
        yield learner


def stop_at(step):
    return lambda metrics: metrics["step"] < step


def test_it_opens_a_lock_that_ppo_cannot():
    settings = {"total_steps": 9000, "num_envs": 16, "num_steps": 16, "epochs": 2}
    assert outrider.evaluate(train(CHAIN, "plain", **settings), 20)["success_rate"] == 0
    run = train(CHAIN, scout=4000, imitation={"pretraining": 50}, **settings)
    assert outrider.evaluate(run, 20)["success_rate"] >= 0.9
    last = rows(run)[-1]
    assert (last["scout/best_score"], last["scout/best_length"]) == (1, 24)
    assert (last["scout/mastered"], last["scout/retracing"]) == (1, 0)


@pytest.mark.parametrize(
    ("env", "how"),
    [
        (Cloning, "clone"),
        (Corridor, "copy"),
        (Forgetful, "copy"),
        (Locked, "replay"),
        (Pickled, "replay"),
    ],
)
def test_every_way_of_restoring_finds_the_shortest_path(env, how):
    with scouted(env, 1500) as learner:
        assert learner.exploration.env.backend.method == how
        assert learner.exploration.env.steps == 1500
        assert min(map(len, learner.exploration.paths)) == 12


def test_a_real_simulator_whose_copy_loses_its_state_is_replayed():
    with scouted("Hopper-v5", 100) as learner:
        assert learner.exploration.env.backend.method == "replay"


def test_the_way_of_restoring_changes_nothing_but_the_replayed_steps():
    settings = {"total_steps": 900}
    runs = [
        train(Cloning, name, scout={"steps": 600, **own}, **settings)
        for name, own in {
            "clone": {},
            "cramped": {"megabytes": 0.03},
            "copy": {"restore": "copy"},
            "replay": {"restore": "replay"},
        }.items()
    ]
    for other in runs[1:]:
        assert_identical(untimed(runs[0]), untimed(other))
        assert summary(other)["replayed_steps"] > summary(runs[0])["replayed_steps"]


def test_every_step_is_counted_or_reported_as_replayed(monkeypatch):
    with learner_for(Locked, scout=700, total_steps=2000) as learner:
        calls, outcome, step = [], Corridor.outcome, 0
        monkeypatch.setattr(Corridor, "outcome", lambda *a: calls.append(1) or outcome(*a))
        while step < 1200:
            step += learner.update(step, 2000).steps
        assert len(calls) == step + learner.exploration.env.replayed > step


def test_an_environment_that_cannot_be_restored_is_refused_at_once():
    causes = "no clone_state.*by copy, it raised TypeError.*by replay, the same seed began"
    with pytest.raises(UsageError, match=causes):
        train(Hopeless, scout=100)
    assert not Path("run").exists()


def test_one_that_copies_but_does_not_replay_is_scouted_and_resumed():
    Unseeded.resets = itertools.count()
    train(Unseeded, scout=1500, total_steps=1800, callback=stop_at(700))
    assert rows(outrider.resume("run", quiet=True))[-1]["scout/best_score"] == 1


def test_neither_luck_nor_an_early_end_misleads_it():
    with scouted(Tempting, 4000) as learner:
        found = learner.exploration.paths
    assert found
    assert all(path.collected[-1] == pytest.approx(0.9) for path in found)


def test_with_signs_a_penalty_counts_as_its_share_of_the_prize():
    with scouted(Toll, 1500, reward={"scaling": "sign", "gamma": 0.5}) as learner:
        clipped = learner.trainer.streams["reward"].clip(np.array([-500, -2, 0, 0.1, 300]))
        given = learner.imitation.buffer.given[0]
    assert clipped.tolist() == [-1, -0.02, 0, 1, 1]
    assert given.returns[-7] == pytest.approx(-0.02 + 0.5**6)  # at the last toll


@pytest.mark.parametrize("is_scaled", [True, False])
def test_a_toll_that_would_outweigh_the_prize_as_a_sign_is_paid(is_scaled, monkeypatch):
    if not is_scaled:
        monkeypatch.setattr(Stream, "clip", lambda _, rewards: np.sign(rewards))
    settings = {"total_steps": 9000, "num_envs": 16, "num_steps": 16, "epochs": 2}
    reward = {"scaling": "sign", "gamma": 0.9}
    run = train(Toll, scout=1500, reward=reward, learning_rate=3e-3, **settings)
    mean = outrider.evaluate(run, 20)["return_mean"]
    assert mean > 90 if is_scaled else mean < 10


def test_without_the_check_luck_would(monkeypatch):
    monkeypatch.setattr(search.Search, "_was_luck", lambda *_: False)
    with scouted(Tempting, 1500) as learner:
        assert learner.exploration.paths[0].scores[-1] > 40


def test_gains_tell_cells_apart_and_noise_does_not():
    with scouted(Keyed, 3000) as learner:
        assert learner.exploration.paths[0].scores[-1] == 2
        assert not learner.exploration.search.cells.scales["noise"].any()


def test_masks_are_obeyed():
    assert rows(train(Masked, scout=300, total_steps=500))[-1]["scout/best_score"] >= 6


def test_minigrid_gets_a_path_for_each_of_several_layouts():
    with scouted("MiniGrid-Empty-Random-5x5-v0", 2000) as learner:
        found = learner.exploration.paths
    assert len({path.seed for path in found}) > 1
    with closing(gym.make("MiniGrid-Empty-Random-5x5-v0")) as env:
        for path in found:
            env.reset(seed=path.seed)
            assert [env.step(int(a))[1] for (a,) in path.actions][-1] == path.scores[-1] > 0


def test_the_archive_is_bounded_and_dense_reward_is_binned():
    with scouted(Paying, 3000, 10**5, scout={"cells": 50}) as learner:
        archive = learner.exploration.search.archive
    assert 10 < len(archive) <= 50
    assert archive.bin > 0
    assert len(archive.levels) <= 32


@pytest.mark.parametrize("shape", [(2,), (40,), (1, 60, 60)])
def test_cells_grow_with_the_speed_of_a_walk(shape):
    """Whatever its units, and however many numbers it has."""
    rng, details = np.random.default_rng(0), []
    for hold in (8, 128):
        turns = rng.random((1024 // hold + 1, *shape[:1], *(n // 10 for n in shape[1:])))
        times = np.arange(1024) / hold
        share = (times % 1).reshape(-1, *[1] * len(shape))
        walk = turns[times.astype(int)] * (1 - share) + turns[times.astype(int) + 1] * share
        if len(shape) > 1:
            walk, space = (255 * walk).repeat(10, 2).repeat(10, 3), spaces.Box(0, 255, shape, "B")
        else:
            walk, space = 1e4 * walk, spaces.Box(-np.inf, np.inf, shape)
        cells = CellEncoder([Spaces(space, spaces.Discrete(2)).fields[0]])
        cells.tune(sketches := cells.downscale({"observation": walk.astype(space.dtype)}))
        assert 8 <= len(set(cells.codes(sketches))) <= 1024 / 8
        details.append(cells.detail)
    assert details[0] < details[1]


def archive_of(*cells, capacity=100):
    """An archive with a cell for each (part, reward collected, visits)."""
    (field,) = Spaces(spaces.Box(0, 1, (2,)), spaces.Discrete(2)).fields
    archive, look = Archive(CellEncoder([field]), capacity), np.zeros((1, 2), np.float32)
    for part, collected, seen in cells:
        way = trajectories.Trajectory(0, None, look[:0], collected=collected)
        archive.offer(part, Cell(way, {field.name: look}, seen, part))
    return archive


def shares_of_picks(archive):
    picks = map(archive.pick, [np.random.default_rng(0)] * 10_000)
    counts = Counter((cell.part, cell.trajectory.collected) for cell in picks)
    return {key: count / 10_000 for key, count in counts.items()}


def test_rare_cells_and_positions_are_picked_most():
    shares = shares_of_picks(archive_of((-1, 0, 1), (-2, 0, 4), (1, 0, 8), (0, 0, 1)))
    among_all = np.array([2, 5, 9, 2]) ** -0.5 / (np.array([2, 5, 9, 2]) ** -0.5).sum()
    expected = 0.4 * np.array([8 / 9, 1 / 9, 0, 0]) + 0.6 * among_all  # 4 ** 1.5 is 8
    assert [shares[part, 0] for part in (-1, -2, 1, 0)] == pytest.approx(expected, abs=0.02)


def test_positions_that_are_worn_out_give_way_to_other_cells():
    shares = shares_of_picks(archive_of((-1, 0, 99), (0, 0, 3)))
    assert shares[0, 0] == pytest.approx(0.5 / (0.5 + 0.1), abs=0.02)


def test_a_place_with_many_cells_is_picked_no_more_than_one_with_few():
    archive = archive_of(*[(part, 0, 1) for part in range(1, 11)])
    archive.levels[0][1].downscaled = {"observation": np.ones((1, 2), np.float32)}
    assert shares_of_picks(archive)[1, 0] == pytest.approx(0.5, abs=0.02)


def test_a_place_that_only_a_low_level_has_reached_is_still_searched():
    shares = shares_of_picks(archive_of((-2, 0, 1), *[(-1, level, 1) for level in range(12)]))
    assert shares[-2, 0] == pytest.approx(0.25, abs=0.02)
    assert shares[-1, 11] == pytest.approx(0.25 + 0.5 * 0.6, abs=0.02)
    assert (-1, 0) not in shares


def test_a_full_archive_drops_what_a_higher_level_has_too():
    both = itertools.product(range(-8, 0), [(0.0, 1), (1.0, 100)])
    archive = archive_of((-9, 0.0, 100), *[(code, *rest) for code, rest in both], capacity=10)
    archive.bound()
    archive.load_state_dict(archive.state_dict())
    assert archive.levels[0].keys() == {-9}
    assert len(archive.levels[1]) == 8


class Arcade(Cloning):
    """A faint pixel walks below large enemies. At column 32 it is doomed: it slides for 3 steps."""

    observation_space = spaces.Box(0, 255, (1, 48, 48), np.uint8)

    def observe(self):
        picture = np.zeros((1, 48, 48), np.uint8)
        picture[0, 30, self.at] = 9
        for row, speed in enumerate((3, 5)):
            picture[0, 4 * row : 4 * row + 4, self.t * speed % 44 :][:, :4] = 255
        return picture

    def outcome(self, action):
        if self.at < 32:
            self.at = max(0, self.at + 2 * int(action) - 1)
        elif self.at < 38:
            self.at += 2 + int(action)
        return 0.0, False, self.t == 500


def test_the_agents_positions_are_found_among_enemies_and_none_is_past_saving():
    with scouted(Arcade, 3000, 10**5) as learner:
        env, archive = learner.exploration.env, learner.exploration.search.archive
        columns = {}
        for cell in filter(lambda cell: cell.part < 0, archive.all()):
            with env.backend.guard.private_generators():
                assert env.go_to(cell.trajectory)
            columns[divmod(-1 - cell.part, 12)] = env.now.observation["observation"][0, 0, 30]
    assert {row for row, _ in columns} == {7}  # of the one scene, which has 12 by 12 places
    assert len(columns) >= 8
    for (_, place), pixels in columns.items():
        assert place in (pixels.argmax() // 4, (pixels.argmax() - 2) // 4)  # or the other action's
        assert pixels.argmax() < 32


@pytest.mark.parametrize("budget", [41, 44, 45, 700])
def test_probes_count_as_steps_and_stay_within_the_budget(budget, monkeypatch):
    with learner_for(Arcade, scout=budget, total_steps=2000) as learner:
        calls, outcome, step = [], Arcade.outcome, 0
        monkeypatch.setattr(Arcade, "outcome", lambda *a: calls.append(1) or outcome(*a))
        while not learner.exploration.is_done:
            step += learner.update(step, 2000).steps
        assert step == budget == len(calls) - learner.exploration.env.replayed


def test_a_probe_needs_no_room_among_the_snapshots():
    with scouted(Arcade, 1, 10**5, scout={"megabytes": 0.001}) as learner:
        env = learner.exploration.env
        with env.backend.guard.private_generators():
            env.reset(0)
            right, replayed = np.float32([1]), env.replayed
            env.step(right)
            other, now = env.peek(np.float32([0])), env.step(right).observation
    assert [seen["observation"][0, 0, 30].argmax() for seen in (other, now)] == [0, 2]
    assert env.replayed == replayed


def test_an_action_that_moves_the_camera_shows_no_position():
    cells = CellEncoder(Spaces(Arcade.observation_space, spaces.Discrete(2)).fields)
    view = np.random.default_rng(0).integers(256, size=(1, 1, 48, 48), dtype=np.uint8)
    assert not cells.position(0, {"observation": view}, {"observation": np.roll(view, 1, -1)})


def test_a_motion_is_a_scene_a_patch_and_a_size():
    space = spaces.Box(0, 255, (1, 42, 42), np.uint8)
    cells = CellEncoder(Spaces(space, spaces.Discrete(2)).fields)

    def motions(where, shade, scene=0):
        before, after = np.zeros((2, 1, 1, 42, 42), np.uint8)
        after[0, 0][where] = shade
        return cells.motions(scene, {"observation": before}, {"observation": after})

    found = [motions((0, 0), 1), motions((0, 0), 255), motions((0, 2), 1), motions((0, 0), 1, 1)]
    assert len({code for (code,) in found if code > 0}) == 4
    assert motions((1, 1), 1) == found[0]
    assert motions((0, 0), 0) == motions(slice(21), 255) == []  # the camera has moved


class Street(Cloning):
    """Twelve blocks look the same, but for a lamp that each has in a place of its own."""

    observation_space = Arcade.observation_space

    def observe(self):
        picture, (block, column) = np.zeros((1, 48, 48), np.uint8), divmod(self.at, 12)
        picture[0, 4, 4 * column], picture[0, 40, 4 * block] = 255, 16
        return picture

    def outcome(self, action):
        self.at = max(0, self.at + 2 * int(action) - 1)
        return float(self.at == 143), self.at == 143, self.t == 1000


def test_the_search_crosses_places_that_look_alike():
    with scouted(Street, 6000) as learner:
        assert learner.exploration.paths


def test_cells_become_finer_before_a_reset_is_given_up():
    with scouted(Paying, 300, 10**5) as learner:
        scout, detail = learner.exploration, learner.exploration.search.cells.detail
        scout.search.spent, scout.search.tune_at = 10**6, 10**7
        scout.search._tune_cells()
    assert scout.search.cells.detail == detail + 1
    assert not scout.search.is_exhausted


def test_an_archive_that_is_not_crowded_keeps_its_detail():
    with scouted(Paying, 600, 10**5) as learner:
        own, details = learner.exploration.search, []
        for spent in (10**6, 100):
            own.cells.detail, own.spent, own.news_at, own.tune_at = 14, spent, spent, 0
            own._tune_cells()
            details.append(own.cells.detail)
    assert details[0] == 14 > details[1]


def test_shortening_cuts_a_detour():
    with learner_for(Corridor, scout=10) as learner:
        simulator, rng = learner.exploration.env, np.random.default_rng(0)
        with simulator.backend.guard.private_generators():
            root = simulator.reset(0)
            actions = np.float32([1] * 5 + [0] * 9 + [1, 0] * 6 + [1] * 12)[:, None]
            simulator.play(actions)
            cells = learner.exploration.search.cells
            draft = Shortener.of(simulator, cells, simulator.trajectory_here(root, actions), None)
            assert len(draft.path) == 38
            while draft.effort > 0:
                draft.cut(simulator, cells, rng, 1000)
    assert draft.path.actions.ravel().tolist() == [1] * 12
    assert draft.features.ravel().tolist() == [*range(12)]


@pytest.mark.parametrize(("best", "is_cut"), [([1] * 12, True), ([1, 0] * 4 + [1] * 12, False)])
def test_shortening_begins_at_the_leg_in_which_a_record_leaves_the_last(best, is_cut):
    with learner_for(Keyed, scout=10) as learner:
        simulator, rng, found = learner.exploration.env, np.random.default_rng(0), []
        with simulator.backend.guard.private_generators():
            for each in ([1, 0] * 4 + [1] * 12 + [0, 1] + [0] * 12, best):
                root, actions = simulator.reset(0), np.float32(each)[:, None]
                simulator.play(actions)
                found.append(simulator.trajectory_here(root, actions))
            draft = Shortener.of(simulator, cells := learner.exploration.search.cells, *found)
            while draft.effort > 0:
                draft.cut(simulator, cells, rng, 1000)
    assert (draft.path.collected.searchsorted(1) < 20, draft.path.scores[-1]) == (is_cut, 2)


def test_ways_are_stored_once_each():
    root = trajectories.Trajectory(7, None, np.zeros((0, 1), np.float32))
    stem = trajectories.Trajectory(7, root, np.float32([[1], [2]]), 2, -1.0, 3.0)
    tips = [trajectories.Trajectory(7, stem, np.float32([[a]]), 3) for a in (3, 4)]
    first, second = trajectories.unpack(state := trajectories.pack(tips))
    assert len(state["actions"]) == 4
    assert second.all_actions().ravel().tolist() == [1, 2, 4]
    assert first.parent is second.parent
    assert (first.parent.score, first.parent.collected, first.seed) == (-1, 3, 7)


@pytest.mark.parametrize("copies", ["separate", "training"])
def test_only_whole_episodes_are_scored(copies):
    """A try from half way would be shorter than any whole episode, or be cut before its limit."""
    settings = {"eval_every": 512, "eval": {"copies": copies}, "num_envs": 8}
    run = train(Corridor, scout=500, total_steps=2000, **settings)
    assert max(row.get("scout/retracing", 0) for row in rows(run)) == 7
    assert all(
        e["length"] >= 12 if e["return"] else e["length"] == 60 for e in rows(run, "episodes")
    )
    assert sum(row["episode/finished"] for row in rows(run)) == len(rows(run, "episodes")) > 0
    assert min(row.get("eval/length_mean", 12) for row in rows(run)) >= 12
    assert rows(run)[-1]["scout/retracing"] <= 6  # late, a quarter or more play whole episodes


def test_tries_start_just_before_what_is_mastered_and_in_legs_that_are_reached():
    """Ten marks lead to one reward, and two more to another."""
    collected = np.repeat([0.0, 1, 2], [80, 16, 1])
    path = paths.Path(0, np.zeros((96, 1)), collected, collected)
    success_rates = np.array([0.5, 0, 0, 0, 0, 0, 0.9, 0.9, 0.9, 0.9, 0.2, 0.6])
    reached = [1] * 10 + [0.5, 0.5, 0.1]
    np.testing.assert_allclose(curriculum.reach_probabilities(path, success_rates), reached)
    frontier = np.array([0.25, 0, 0, 0.9, 0.9, 0.9, 0.09, 0.1, 0.1, 0.1, 0.8, 0.4])
    expected = (frontier + 0.01) * (np.array(reached[:-1]) + 0.2)
    np.testing.assert_allclose(curriculum.start_weights(path, success_rates), expected)


@pytest.mark.parametrize("how", ["copy", "replay"])
def test_a_reward_on_the_way_to_its_start_is_not_a_trys_own(how, monkeypatch):
    with scouted(Keyed, 3000, num_envs=1, scout={"restore": how}) as learner:
        envs, (path, *_) = learner.trainer.collector.envs, learner.exploration.paths
        last = robustification.Practice(0, len(path.start_states) - 1)
        monkeypatch.setattr(robustification.RobustificationBackend, "_choose", lambda *_: last)
        envs.backend.num_practising = 1
        envs.reset()
        envs.step(np.float32([[1]]))
        assert (last.collected, last.judged_at, envs.backend.success_rates[0].any()) == (
            1,
            0,
            False,
        )


def test_on_atari_tries_from_one_place_begin_at_many_times(monkeypatch):
    monkeypatch.setattr(
        robustification.RobustificationBackend, "_choose", lambda *_: robustification.Practice(0, 0)
    )
    with scouted("ALE/Asterix-v5", 250, num_envs=3, speed={"fast_paths": False}) as learner:
        retracer, (openings, frames) = learner.backend, (both := ([], []))
        retracer.num_practising = 3
        for episode in range(24):
            for i, own in enumerate(both):
                retracer._begin(i, episode)
                own.append(retracer.envs[i].unwrapped.ale.getEpisodeFrameNumber())
    assert len(set(openings)) > 1 and max(openings) <= 30  # a roamer starts as a game does
    late = [each - min(frames) for each in frames if each > min(frames)]
    assert 3 < len(late) < 20
    assert len({each % 4 for each in late}) > 2


def test_a_try_goes_a_little_way_into_the_next_leg_and_a_roamer_until_it_stalls(monkeypatch):
    monkeypatch.setattr(robustification, "STEPS_AFTER_SUCCESS", 3)
    monkeypatch.setattr(robustification, "PATIENCE", 5)
    monkeypatch.setattr(
        robustification.RobustificationBackend, "_choose", lambda *_: robustification.Practice(0, 0)
    )
    with scouted(Keyed, 3000, num_envs=2) as learner:
        envs = learner.trainer.collector.envs
        assert envs.backend.paths[0].collected[-1] == 2
        envs.backend.num_practising = 2
        envs.reset()
        steps = [envs.step(np.float32([[action]] * 2))[0] for action in [1] * 12 + [0] * 5]
    assert np.argwhere([each.done for each in steps]).tolist() == [[14, 1], [16, 0]]
    assert steps[16].terminated[0]
    assert not steps[14].terminated[1]  # so the critic's value stands for the rest


def assert_same_but_for_replays(one, other):
    assert_identical(untimed(one), untimed(other))
    states = [saved(run)["trainer"] for run in (one, other)]
    assert_identical(*({**each, "scout": {**each["scout"], "replayed": 0}} for each in states))
    assert summary(other)["episodes_restarted_at"] == []


@pytest.mark.parametrize(
    ("env", "how"), [(Keyed, "auto"), (Toll, "auto"), (Windy, "copy"), (Windy, "replay")]
)
def test_a_resume_is_exact_in_every_stage(env, how):
    settings = {"scout": {"steps": 900, "restore": how}, "total_steps": 1500}
    settings["reward.scaling"] = "sign" if env is Toll else "none"
    whole = train(env, "whole", **settings)
    run = train(env, "parts", callback=stop_at(0), **settings)
    while (step := run.summary["steps"]) < 1500:
        run = outrider.resume(run, quiet=True, callback=stop_at(step + 200))
    assert_same_but_for_replays(whole, run)
    assert rows(run)[-1]["scout/paths"]


def test_atari_is_cloned_and_resumes_exactly_with_sticky_actions():
    settings = {"scout": 250, "total_steps": 700, "num_envs": 2, "num_steps": 32}
    settings |= {"max_episode_steps": 60, "speed": {"fast_paths": False}}
    whole = train("ALE/Asterix-v5", "whole", **settings)
    train("ALE/Asterix-v5", "parts", callback=stop_at(440), **settings)
    assert saved("parts")["trainer"]["collector"]["envs"]["backend"]["tries"]
    assert_same_but_for_replays(whole, outrider.resume("parts", quiet=True))


def test_the_preset_follows_the_option():
    config = plan("ALE/Pong-v5", scout=1000).config
    assert (config.preset, config.env.backend) == ("atari-scout", "gymnasium")
    assert plan("ALE/Pong-v5", scout=1000, preset="atari").config.preset == "atari"


def test_wherever_a_score_is_shown_it_says_so(command):
    said, small = "from training with restores", {"env_kwargs": {"links": 6}, "total_steps": 600}
    run, plain = train(CHAIN, scout=400, **small), train(CHAIN, "plain", **small)
    assert (summary(run)["used_restores"], summary(plain)["used_restores"]) == (True, False)
    assert said in Path("run/console.log").read_text().partition("Last ")[2]
    assert said in command("eval", run.dir)[1]
    assert "used_restores" not in outrider.evaluate(plain)
    assert outrider.evaluate(train(CHAIN, "heir", init_from=run, **small))["used_restores"]

    assert command("publish", run.dir, "--to", "shared")[0] == 0
    assert Path("shared/README.md").read_text().count(said) == 2
    assert json.loads(command("eval", "shared", "--json")[1])["used_restores"]
    assert "Name seeds of one experiment" in command("publish", "run", "plain", "--to", "both")[2]

    assert command("report", "run", "plain", "--out", "page.html")[0] == 0
    page = Path("page.html").read_text()
    table = page[page.index('id="results"') : page.index("</table>")]
    assert [said in row for row in table.split("<tr>")[2:]] == [True, False]
    assert all(f'alt="{title}' in page for title in ("Cells in", "Score of the best", "Share of"))
    assert re.search(r"</video>\s*<small>The best scouted trajectory: 1 in 6 steps", page)

    Path("sweep.toml").write_text(f'env = "{CHAIN}"\n[grid]\nscout = [0, 400]\n')
    assert "Make a sweep for each" in command("sweep", "sweep.toml")[2]


def test_finding_nothing_is_said(capsys):
    run = train(CHAIN, scout=20)
    assert "found no reward" in capsys.readouterr().err
    assert summary(run)["status"] == "finished"


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (CHAIN, {"scout": 192}, "leaves none to learn in"),
        (CHAIN, {"workers": 2}, "--scout keeps its episodes in one process"),
        (CHAIN, {"env.processes": 2}, "cannot run in subprocesses"),
        ("CartPole-v1", {"backend": "envpool"}, "on Gymnasium alone"),
        (Corridor, {"scout": {"steps": 9, "restore": "clone"}}, "has no clone_state"),
        (Forgetful, {"scout": {"steps": 9, "restore": "clone"}}, "led elsewhere"),
        (lambda: sync(4), {}, "restores single environments"),
    ],
)
def test_refusals(env, settings, message):
    with pytest.raises(UsageError, match=message):
        train(env, **{"scout": 100, **settings})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"scout": {"steps": 10, "megabytes": 1e9}}, "--scout.megabytes"),
        ({"imitation": {"weight": 1, "megabytes": 1e9, "steps": 10**15}}, "--imitation.megabytes"),
    ],
)
def test_stores_that_cannot_fit_are_refused(settings, remedy):
    with pytest.raises(UsageError, match=f"Lower {remedy}"):
        plan(Corridor, **settings)
