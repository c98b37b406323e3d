"""EnvPool's board and card games, in which players take turns, as tasks with one player."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from outrider.envs.contract import TERMINATED, TURN, Turn
from outrider.errors import UsageError
from outrider.spaces.agents import AGENT, Agents
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space
from outrider.types import Array, Arrays, State

BATCH = 32


def agents_of(spec: Any, name: str, observation: Space, action: Space) -> Agents:
    if not {"info:current_player", "info:legal_action_mask"} <= {*spec._state_keys}:
        raise UsageError(f"the players of {name} do not take turns. Use PettingZoo's version.")
    count = spec.config.max_num_players
    names = tuple(f"player_{i}" for i in range(count))
    return Agents(names, (observation,) * count, (action,) * count, has_masks=True)


class GamePool:
    """In the place of a pool in which each player has a row. Its `info` has the `Turn`.

    EnvPool draws who begins. Here that player is always player_0, so that a name means a position.

    Such a pool answers only in whole batches, so spare games fill each request up. With one thread,
    the answers come in the order of the request.
    """

    def __init__(self, make: Callable[..., Any], agents: Agents, **options: Any) -> None:
        games, self.players = options["num_envs"], len(agents.names)
        self.batch = min(games, BATCH)
        self.spares = np.arange(games, games + self.batch - 1, dtype=np.int32)
        seeds = options["seed"] + [0] * len(self.spares)
        options |= {"num_envs": len(seeds), "seed": seeds, "num_threads": 1}
        self.inner = make(batch_size=self.batch, **options)
        self.first = np.zeros(games, int)  # EnvPool's number for player_0

    def reset(self, ids: Array) -> tuple[Arrays, State]:
        batches = [self.inner.reset(part) for part in self._filled(ids).reshape(-1, self.batch)]
        raw, info = zip(*batches, strict=True)
        self.first[ids] = _joined(info, "current_player")[: len(ids)]
        return self._observations(ids, raw, info), {}

    def send(self, actions: Array, ids: Array) -> None:
        self._ids, filled = ids, self._filled(ids)
        self.inner.send(np.resize(actions, len(filled)), filled)

    def recv(self) -> tuple[Arrays, Array, Array, Array, State]:
        ids, count = self._ids, len(self._ids)
        batches = [self.inner.recv() for _ in range(0, count, self.batch)]
        raw, *outcomes, info = zip(*batches, strict=True)
        rewards, terminated, truncated = map(np.concatenate, outcomes)
        turn = Turn.of(count, self.players)
        seats = np.add.outer(self.first[ids], range(self.players))
        turn.rewards[:] = rewards[np.arange(count)[:, None] * self.players + seats % self.players]
        turn.endings[terminated[:count]] = TERMINATED
        ends = terminated[:count], truncated[:count]
        return self._observations(ids, raw, info), turn.rewards.mean(axis=1), *ends, {TURN: turn}

    def _filled(self, ids: Array) -> Array:
        return np.concatenate([ids, self.spares[: -len(ids) % self.batch]])

    def _observations(self, ids: Array, raw: Sequence[Array], info: Sequence[State]) -> Arrays:
        player = _joined(info, "current_player")[: len(ids)]
        return {
            "observation": np.concatenate(raw)[np.arange(len(ids)) * self.players + player],
            AGENT: (player - self.first[ids]) % self.players,
            MASK: _joined(info, "legal_action_mask")[: len(ids)],
        }


def _joined(infos: Sequence[State], key: str) -> Array:
    return np.concatenate([info[key] for info in infos])
