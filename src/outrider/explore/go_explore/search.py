"""The search, with no network: go back to a cell, and play at random from there."""

from collections import deque

import numpy as np

from outrider.envs.contract import concatenate, take
from outrider.explore.go_explore import trajectories
from outrider.explore.go_explore.archive import Archive, Cell
from outrider.explore.go_explore.random_play import RandomPlay
from outrider.explore.go_explore.search_env import SearchEnv
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.state import Stateful
from outrider.types import Arrays, State

STEADY, JITTERY = (40, 0.9), (20, 0.0)  # an episode's steps, and its chance to repeat an action
RECENT = 2048  # steps that tune the cells
ROOM = 32  # steps of search for each cell, at which the archive is not too large
PATIENCE = 10_000  # steps, at least, without a new cell
RARE = 0.1  # a larger share of rewarded steps is dense reward, in which luck evens out
RESEEDS, SURE = 16, 4


class Search(Stateful):
    """Searches from one reset at a time. `best` is the best trajectory that ends in a reward."""

    saved = (
        *("archive", "cost", "is_won"),
        *("spent", "rewarded", "news_at", "best_at", "tune_at"),
    )

    def __init__(self, env: SearchEnv, archive: Archive, rng: np.random.Generator) -> None:
        self.env, self.archive, self.cells, self.rng = env, archive, archive.cells, rng
        self.recent: deque[Arrays] = deque(maxlen=RECENT)
        self.cost = 0.0  # what a step usually loses, which says nothing of where it leads
        self.close()

    def close(self) -> None:
        self.best: Trajectory | None = None
        self.is_won = False  # whether that ends the episode
        self.spent = self.rewarded = self.news_at = self.best_at = 0  # steps since the reset
        self.tune_at = RECENT if self.cells.scales else RECENT // 8
        self.archive.levels, self.archive.bin = {}, 0.0

    def open(self, seed: int) -> None:
        self._offer_here(self.env.reset(seed))

    @property
    def is_exhausted(self) -> bool:
        """Whether another reset would teach more than going on with this one."""
        is_beaten = self.is_won and self.spent > 1.5 * self.best_at
        return is_beaten or self._is_stuck or not self.archive.levels

    @property
    def _is_stuck(self) -> bool:
        return self.spent - self.news_at > max(PATIENCE, self.news_at)

    def explore(self, max_steps: int, may_shorten: bool) -> Trajectory | None:
        """Play at random from one cell. Return a new best trajectory if it is to be shortened."""
        cell = self.archive.pick(self.rng)
        cell.seen += 1
        if not self.env.go_to(cell.trajectory):
            self.archive.drop(cell)
            return None
        # Looking for the agent in a picture takes many restores, and only a clone's are cheap.
        probes = bool(self.cells.pictures) and self.env.backend.method == "clone"
        steps, repeat = STEADY if self.rng.random() < 0.5 or self.cells.pictures else JITTERY
        episode = RandomPlay(self.env, self.archive, cell, self.rng)
        episode.play(steps, repeat, max_steps, probes)
        self.recent += episode.downscaled
        if not self.spent:
            self.cost = max(0.0, -float(np.median(episode.rewards)))
        self.spent += len(episode.rewards)
        self.rewarded += len(episode.rewarded)
        record = self._take(episode, may_shorten)
        self._tune_cells()
        return record

    def adopt(self, trajectory: Trajectory) -> None:
        """Add a trajectory that has been shortened."""
        if goes_on := self.env.go_to(trajectory):
            self._offer_here(trajectory)
        self._keep_if_best(trajectory, is_won=not goes_on and self.env.now.terminated)

    def _take(self, episode: RandomPlay, may_shorten: bool) -> Trajectory | None:
        """Archive an episode's cells, up to a reward that was luck or a record to shorten."""
        rewarded, offers = episode.rewarded, episode.offers
        lengths = [cell.trajectory.length for cell in offers.values()]
        lengths += [found.length for found, _ in rewarded if self._is_record(found)]
        end, last, record = np.inf, max(lengths, default=0), None
        for trajectory, is_won in rewarded:
            if trajectory.length <= last and self._was_luck(trajectory):
                end = trajectory.length
                break
            if may_shorten and self._is_reward_rare and self._is_record(trajectory):
                end, record = trajectory.length, trajectory
                break
            self._keep_if_best(trajectory, is_won)
        for (_, code), cell in offers.items():
            if cell.trajectory.length < end and self.archive.offer(code, cell):
                self.news_at = self.spent
        return record

    def _keep_if_best(self, trajectory: Trajectory, is_won: bool) -> None:
        if self._is_record(trajectory):
            was_won = self.best if self.is_won and is_won else None
            if not was_won or trajectory.collected > 1.1 * was_won.collected:
                self.best_at = self.news_at = self.spent
            self.best, self.is_won = trajectory, is_won

    def _offer_here(self, trajectory: Trajectory) -> None:
        downscaled = self.cells.downscale(self.env.now.observation)
        self.archive.offer(self.cells.codes(downscaled)[0], Cell(trajectory, downscaled))

    @property
    def _is_reward_rare(self) -> bool:
        return self.rewarded <= RARE * self.spent + 10

    def _is_record(self, trajectory: Trajectory) -> bool:
        def merit(found: Trajectory) -> tuple[float, float, int]:
            return round(found.score + self.cost * found.length, 9), found.collected, -found.length

        return self.best is None or merit(trajectory) > merit(self.best)

    def _was_luck(self, trajectory: Trajectory) -> bool:
        """Whether its last step pays as much in under a quarter of repeats with other seeds."""
        env, repeats = self.env, 0
        if env.task.family.is_atari or not self._is_reward_rare:
            return False
        assert trajectory.parent
        if not (env.go_to(trajectory.parent) and env.play(trajectory.actions[:-1])):
            return True
        before = env.trajectory_here(trajectory.parent, trajectory.actions[:-1])
        for _ in range(RESEEDS):
            if not env.go_to(before):
                return True
            env.backend.reseed(0, int(self.rng.integers(2**30)))
            gain = env.step(trajectory.actions[-1], is_replay=True).collected - before.collected
            repeats += gain >= (trajectory.collected - before.collected) / 2
            if repeats == SURE:
                return False
        return True

    def _tune_cells(self) -> None:
        if self.spent >= self.tune_at and len(self.recent) > 1:
            self.tune_at = self.spent * 3 // 2
            whole = sum(not cell.part for cell in self.archive.all())
            is_crowded = whole * ROOM > self.spent  # else coarser would only lose cells
            self.cells.tune(concatenate(self.recent), 0 if is_crowded else self.cells.detail)
            self.archive.refill(self.archive.all())
        if self._is_stuck and self.cells.sharpen():
            self.news_at = self.spent
            self.archive.refill(self.archive.all())
        self.archive.bound()

    def state_dict(self) -> State:
        best = trajectories.pack([self.best] if self.best else [])
        return super().state_dict() | {"best": best, "recent": concatenate(self.recent)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.best, recent = next(iter(trajectories.unpack(state["best"])), None), state["recent"]
        count = len(next(iter(recent.values()), ()))
        self.recent = deque((take(recent, np.array([i])) for i in range(count)), RECENT)
