"""From the steps of games, each a decision of some agent, to each agent's own transitions."""

import numpy as np

from outrider.envs.contract import TERMINATED, Turn, concatenate, take
from outrider.envs.episodes import Episode
from outrider.rollout.actors import Decisions
from outrider.rollout.frames import FrameBuffer
from outrider.rollout.storage import Rollout
from outrider.spaces.agents import AGENT
from outrider.state import Stateful
from outrider.types import Array, Arrays, State


class TransitionQueue(Stateful):
    """Holds the transitions of each slot, which is an agent in a game, until they fill a rollout.

    A transition runs from an agent's move to its next one, or to its end, with the rewards in
    between summed. One that is still pending waits for the next rollout.

    Slots fill at their own pace, so a rollout's columns hold one slot's transitions after another.
    Where the slot changes, the column is truncated, and so bootstraps from the true next
    observation. With memory, a column is one whole sequence of one slot.

    Attributes:
        learns: [games, agents]: the slots that the learner plays.
        rows: The transitions, in the order of their moves.
        packed: Their frames, between rollouts.
    """

    saved = ("rows", "packed")

    def __init__(self, learns: Array, num_steps: int, sequence_length: int) -> None:
        self.learns, self.size = learns, num_steps * len(learns)
        self.run = sequence_length  # so many of a slot's transitions stay together
        self.height = sequence_length if sequence_length > 1 else num_steps
        self.clear()

    def clear(self) -> None:
        self.rows: Arrays = {}
        self.packed: State = {}
        self._episodes: list[Episode] = []

    def steps_wanted(self) -> int:
        """Return about how many more steps each game must take, or 0 if a rollout is ready."""
        complete = int(self.rows["complete"].sum()) if self.rows else 0
        if complete >= self.size and self._runs().size >= self.size:
            return 0
        return max(-((complete - self.size) // len(self.learns)), self.run // 8, 1)

    def add(self, steps: Rollout, signals: list[Arrays]) -> None:
        """Add steps whose columns are games. Their frames must stay in the buffer until `pop`."""
        pool, (games, _), old = steps.pool, self.learns.shape, len(self.rows.get("slot", ()))
        if self.packed:
            self.rows, self.packed = self.rows | {"frames": pool.unpack(self.packed)}, {}
        self.rows = rows = concatenate([self.rows, self._moves(steps)])
        self._episodes += steps.episodes
        pending = np.full(self.learns.size, -1)  # each slot's row
        (waiting,) = np.nonzero(~rows["complete"][:old])
        pending[rows["slot"][waiting]] = waiting

        for t, turn in enumerate(Turn(**step) for step in signals):
            moves = old + t * games + np.arange(games)
            before = pending[slots := rows["slot"][moves]]
            rows["frames"][before[before >= 0], 1] = rows["frames"][moves[before >= 0], 0]
            rows["complete"][before[before >= 0]] = True
            pending[slots] = moves

            (live,) = np.nonzero(pending >= 0)
            rows["rewards"][pending[live]] += turn.rewards.ravel()[live]
            over = live[((turn.endings > 0) | steps.ended[t, :, None]).ravel()[live]]
            if len(over):
                self._end(pool, pending[over], turn, over)
                pending[over] = -1
        self.rows = take(rows, self.learns.ravel()[rows["slot"]])

    def pop(self, pool: FrameBuffer) -> Rollout:
        """Return the oldest complete transitions as a rollout."""
        runs = self._runs()
        oldest = np.sort(np.argsort(runs[:, -1])[: self.size // self.run])
        chosen = np.ascontiguousarray(runs[oldest].reshape(-1, self.height).T)
        own, episodes = take(self.rows, chosen), self._episodes
        self.rows = take(self.rows, np.delete(np.arange(len(self.rows["slot"])), chosen))
        self.packed = pool.pack(self.rows["frames"]) if len(self.rows["slot"]) else {}
        self._episodes = []

        ended, (stacks, next_stacks) = own["ended"], np.split(own["frames"], 2, axis=-1)
        ended[:-1] |= own["slot"][:-1] != own["slot"][1:]
        carries = np.concatenate([own["carry"][:1], own["next_carry"]])
        decided = Decisions(*pool.send(carries, own["actions"], own["log_probs"], own["values"]))
        return Rollout(
            pool,
            np.concatenate([stacks, next_stacks[-1:]]),
            np.ascontiguousarray(next_stacks),
            np.concatenate([~own["carry"][:1].any(axis=-1), ended]),
            **decided._asdict(),
            rewards=own["rewards"],
            terminated=own["terminated"],
            episodes=episodes,
            has_next=~own["terminated"],
        )

    def _moves(self, steps: Rollout) -> Arrays:
        """Return each step as a pending transition, in which s stands in for s'."""
        size, (games, agents), frames = steps.size, self.learns.shape, steps.stacks[:-1].ravel()
        every, agent = np.arange(size), steps.pool.frames(frames)[AGENT].cpu().numpy()[:, 0]
        hidden = steps.carries.cpu().numpy()
        hidden = hidden.reshape(size + games, agents, hidden.shape[-1] // agents)
        return {
            "slot": every % games * agents + agent,
            "frames": np.column_stack([frames, frames]),
            "carry": hidden[every, agent] * ~steps.starts[:-1].reshape(size, 1),
            "next_carry": hidden[every + games, agent],
            **{
                name: getattr(steps, name).flatten(0, 1).cpu().numpy()
                for name in ("actions", "log_probs", "values")
            },
            "rewards": np.zeros(size),
            **{name: np.zeros(size, bool) for name in ("complete", "ended", "terminated")},
        }

    def _end(self, pool: FrameBuffer, ending: Array, turn: Turn, slots: Array) -> None:
        """End these slots' episodes with these rows."""
        rows = self.rows
        rows["complete"][ending] = rows["ended"][ending] = True
        rows["terminated"][ending] = turn.endings.ravel()[slots] == TERMINATED
        for row, final in zip(ending, turn.final_obs.ravel()[slots], strict=True):
            if final is not None:
                rows["frames"][row, 1] = pool.add(final)[0]

    def _runs(self) -> Array:
        """Return the complete rows as [runs, run], by slot and then by time."""
        (complete,) = np.nonzero(self.rows["complete"])
        order = complete[np.argsort(self.rows["slot"][complete], kind="stable")]
        slots = self.rows["slot"][order]
        (ends,) = np.nonzero(
            (np.arange(len(order)) - slots.searchsorted(slots) + 1) % self.run == 0
        )
        return np.asarray(order[ends[:, None] + np.arange(1 - self.run, 1)])
