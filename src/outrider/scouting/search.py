"""The search, with no network: go back to a cell, and play at random from there."""

from collections import deque

import numpy as np

from outrider.envs.contract import concatenate, take
from outrider.scouting import ways
from outrider.scouting.archive import Archive, Cell, draw, is_better
from outrider.scouting.simulator import Simulator
from outrider.scouting.ways import Way
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.types import Array, Arrays, State

STYLES = ((100, 0.9), (20, 0.0))  # a try's most steps, and its chance of repeating an action
MEMORY = 0.99  # of how well each style does, from one of its tries to the next
RECENT = 2048  # steps that tune the cells
ROOM = 32  # steps of search for each cell, at which the archive is not too large
PATIENCE = 10_000  # steps, at least, without a new cell
RARE = 0.1  # a larger share of rewarded steps is dense reward, in which luck evens out
REROLLS, SURE = 16, 4

Finds = list[tuple[Way, bool]]  # ways that end with a gain, and whether the episode ends there
Offers = dict[tuple[float, int], Cell]  # by level and code


class Search(Stateful):
    """From one reset at a time. `best` is the best way so far that ends with a gain."""

    saved = (
        *("archive", "cost", "yields", "is_won"),
        *("spent", "rewarded", "news_at", "best_at", "tune_at"),
    )

    def __init__(self, simulator: Simulator, archive: Archive, rng: np.random.Generator) -> None:
        self.simulator, self.archive, self.cells, self.rng = simulator, archive, archive.cells, rng
        self.recent: deque[Arrays] = deque(maxlen=RECENT)
        self.cost = 0.0  # what a step usually loses, which says nothing of where it leads
        self.yields = np.zeros((len(STYLES), 2))  # each style's recent new cells, and steps
        self.close()

    def close(self) -> None:
        self.best: Way | None = None
        self.is_won = False  # whether that ends the episode
        self.spent = self.rewarded = self.news_at = self.best_at = 0  # steps since the reset
        self.tune_at = RECENT if self.cells.scales else RECENT // 8
        self.archive.levels, self.archive.bin = {}, 0.0

    def open(self, seed: int) -> None:
        self._offer_here(self.simulator.reset(seed))

    @property
    def is_exhausted(self) -> bool:
        """Whether another reset would teach more than going on with this one."""
        is_beaten = self.is_won and self.spent > 1.5 * self.best_at
        return is_beaten or self._is_stuck or not self.archive.levels

    @property
    def _is_stuck(self) -> bool:
        return self.spent - self.news_at > max(PATIENCE, self.news_at)

    def explore(self, most: int, may_shorten: bool) -> Way | None:
        """One try, of at most so many steps. A new record is given back to be shortened first."""
        cell = self.archive.pick(self.rng)
        cell.seen += 1
        if not self.simulator.go_to(cell.way):
            self.archive.drop(cell)
            return None
        style = draw(self.rng, (self.yields[:, 0] + 1) / (self.yields[:, 1] + 100))
        rewards, finds, offers = self._wander(cell, min(most, STYLES[style][0]), STYLES[style][1])
        if not self.spent:
            self.cost = max(0.0, -float(np.median(rewards)))
        self.spent, self.rewarded = self.spent + len(rewards), self.rewarded + len(finds)
        cells, record = len(self.archive), self._take(finds, offers, may_shorten)
        self.yields[style] = MEMORY * self.yields[style] + (len(self.archive) - cells, len(rewards))
        self._keep_in_shape()
        return record

    def adopt(self, way: Way) -> None:
        """Take a record back."""
        if goes_on := self.simulator.go_to(way):
            self._offer_here(way)
        self._crown(way, is_won=not goes_on and self.simulator.now.terminated)

    def _wander(self, cell: Cell, steps: int, repeat: float) -> tuple[list[float], Finds, Offers]:
        simulator, start, rewards, passed = self.simulator, cell.way, [], {id(cell)}
        actions = np.empty((steps, simulator.spaces.actions.width), np.float32)
        finds: Finds = []
        offers: Offers = {}
        for t in range(steps):
            gains, actions[t] = simulator.now.gains, self._next_action(actions[:t], repeat)
            now = simulator.step(actions[t])
            rewards.append(now.reward)
            if now.gains > gains:
                finds.append((simulator.way_here(start, actions[: t + 1].copy()), now.terminated))
            if now.is_over:
                break
            self.recent.append(sketch := self.cells.sketch(now.observation))
            key = self.archive.level(now.gains), self.cells.codes(sketch)[0]
            if (held := self.archive.at(now.gains, key[1])) and id(held) not in passed:
                held.seen += 1
                passed.add(id(held))
            rival = offers.get(key) or held
            if rival is None or is_better(now.score, start.length + t + 1, rival.way):
                offers[key] = Cell(simulator.way_here(start, actions[: t + 1].copy()), sketch)
        return rewards, finds, offers

    def _next_action(self, before: Array, repeat: float) -> Array:
        actions, mask = self.simulator.spaces.actions, self.simulator.now.observation.get(MASK)
        if len(before) and self.rng.random() < repeat and self.simulator.can_take(before[-1]):
            return np.asarray(before[-1])
        return np.asarray(actions.sample(self.rng, 1, mask)[0])

    def _take(self, finds: Finds, offers: Offers, may_shorten: bool) -> Way | None:
        """What a try came by, up to a reward that was only luck, or a record to shorten."""
        end, last = np.inf, max((cell.way.length for cell in offers.values()), default=0)
        last, record = max([last, *(way.length for way, _ in finds if self._is_record(way))]), None
        for way, is_won in finds:
            if way.length <= last and self._was_luck(way):
                end = way.length
                break
            if may_shorten and self._is_reward_rare and self._is_record(way):
                end, record = way.length, way
                break
            self._crown(way, is_won)
        for (_, code), cell in offers.items():
            if cell.way.length < end and self.archive.offer(code, cell):
                self.news_at = self.spent
        return record

    def _crown(self, way: Way, is_won: bool) -> None:
        if self._is_record(way):
            if not (self.best and self.is_won and is_won) or way.gains > 1.1 * self.best.gains:
                self.best_at = self.news_at = self.spent
            self.best, self.is_won = way, is_won

    def _offer_here(self, way: Way) -> None:
        sketch = self.cells.sketch(self.simulator.now.observation)
        self.archive.offer(self.cells.codes(sketch)[0], Cell(way, sketch))

    @property
    def _is_reward_rare(self) -> bool:
        return self.rewarded <= RARE * self.spent + 10

    def _is_record(self, way: Way) -> bool:
        def merit(each: Way) -> tuple[float, float, int]:
            return round(each.score + self.cost * each.length, 9), each.gains, -each.length

        return self.best is None or merit(way) > merit(self.best)

    def _was_luck(self, way: Way) -> bool:
        """Whether its last step gains as much in under a quarter of the rolls of the dice."""
        simulator, repeats = self.simulator, 0
        if simulator.task.family.is_atari or not self._is_reward_rare:
            return False
        assert way.parent
        if not (simulator.go_to(way.parent) and simulator.play(way.actions[:-1])):
            return True
        before = simulator.way_here(way.parent, way.actions[:-1])
        for _ in range(REROLLS):
            if not simulator.go_to(before):
                return True
            simulator.backend.reroll(0, int(self.rng.integers(2**30)))
            gain = simulator.step(way.actions[-1]).gains - before.gains
            repeats += gain >= (way.gains - before.gains) / 2
            if repeats == SURE:
                return False
        return True

    def _keep_in_shape(self) -> None:
        if self.spent >= self.tune_at and len(self.recent) > 1:
            self.tune_at = self.spent * 3 // 2
            is_crowded = len(self.archive) * ROOM > self.spent  # else coarser would only lose cells
            self.cells.tune(concatenate(self.recent), 0 if is_crowded else self.cells.detail)
            self.archive.refill(self.archive.all())
        if self._is_stuck and self.cells.sharpen():
            self.news_at = self.spent
            self.archive.refill(self.archive.all())
        self.archive.bound()

    def state_dict(self) -> State:
        best = ways.pack([self.best] if self.best else [])
        return super().state_dict() | {"best": best, "recent": concatenate(self.recent)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.yields = self.yields.copy()
        self.best, recent = next(iter(ways.unpack(state["best"])), None), state["recent"]
        count = len(next(iter(recent.values()), ()))
        self.recent = deque((take(recent, np.array([i])) for i in range(count)), RECENT)
