"""Self-imitation (Oh et al. 2018): a phase that imitates stored steps which beat the critic."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from outrider.envs.contract import concatenate, take
from outrider.explore.imitation.replay_buffer import ReplayBuffer, Segment
from outrider.learn import losses
from outrider.learn.advantages import Experience
from outrider.learn.minibatches import Slices
from outrider.learn.optimizer import Optimizer
from outrider.learn.phase import Epoch, Phase, TorchEpoch
from outrider.learn.streams import Stream
from outrider.nets.actor_critic import ActorCritic, Inputs
from outrider.rollout.frames import FrameBuffer
from outrider.settings.exploring import ImitationSettings
from outrider.types import Array, Metrics, Progress

BURN_IN = 64  # steps that rebuild the hidden state before a sequence (Kapturowski et al. 2019)
MAX_SQUASHED = 0.99  # tanh never reaches an action's bound


class ReplayBatch(NamedTuple):
    """B steps from the replay buffer, as sequences."""

    inputs: Inputs
    actions: Tensor  # [B, width]
    returns: Tensor  # [B], in the critic's units
    weights: Tensor  # [B]: in the mean; 0 where a sequence has run past its episode


class Imitation(Phase[ReplayBatch]):
    """Learns from a replay buffer, with the algorithm's own optimisers."""

    def __init__(
        self,
        settings: ImitationSettings,
        weight: float,
        network: ActorCritic,
        optimizers: Sequence[Optimizer],
        buffer: ReplayBuffer,
        stream: Stream,
        frame_buffer: FrameBuffer,  # for one minibatch at a time
        length: int,  # of a sequence
        rng: np.random.Generator,
        make_epoch: Callable[[Phase[ReplayBatch]], Epoch],
    ) -> None:
        loss, minibatches = self._loss, self._minibatches
        super().__init__("imitation/", loss, optimizers, minibatches, 1, make_epoch=make_epoch)
        self.settings, self.weight, self.network, self.buffer = settings, weight, network, buffer
        self.stream, self.frame_buffer, self.length, self.rng = stream, frame_buffer, length, rng

    def run(self, experience: Experience) -> Metrics:
        self.buffer.add(experience.rollout)
        sizes = {"imitation/own_steps": float(sum(map(len, self.buffer.own)))}
        return sizes | (super().run(experience) if self.buffer.own or self.buffer.given else {})

    def learn_from(self, episodes: Sequence[Segment], report: Progress = lambda *_: None) -> None:
        """Store episodes whose actions are as the simulator took them, and clone their behaviour.

        Until it has learned something, the critic cannot judge which steps are worth repeating.
        """
        if not episodes:
            return
        self.buffer.given += [replace(e, actions=self._as_samples(e.actions)) for e in episodes]
        self.network.statistics.update(map(self._seen, episodes))
        epoch = TorchEpoch(self)
        for done in range(total := self.settings.pretraining):
            epoch.descend(epoch.gradient(self.sample([self.buffer.given], cloned=True))[0])
            report(done + 1, total)

    def sample(self, sources: Sequence[Sequence[Segment]], cloned: bool = False) -> ReplayBatch:
        """Sample sequences, equally many from each source."""
        count = max(1, self.settings.batch_size // self.length // len(sources))
        chosen = [each for source in sources for each in self._draw(source, count)]
        segments, firsts = [each for each, _ in chosen], np.array([t for _, t in chosen])
        carry = torch.zeros(len(chosen), self.network.carry_size, device=self.network.device)
        if self.network.carry_size and (before := min(BURN_IN, firsts.max())):
            with torch.no_grad():
                earlier = self._inputs(segments, firsts + np.arange(-before, 0)[:, None], carry)
                carry = self.network.forward(earlier).carries[-len(chosen) :]

        times, lengths = firsts + np.arange(self.length)[:, None], np.array([*map(len, segments)])
        is_real, times = times < lengths, np.minimum(times, lengths - 1)
        pairs = [*zip(segments, times.T, strict=True)]
        actions = np.stack([each.actions[own] for each, own in pairs], axis=1)
        returns = np.stack([each.returns[own] for each, own in pairs], axis=1) / self.stream.unit
        columns = actions.reshape(times.size, -1), returns.ravel() + (np.inf if cloned else 0)
        return ReplayBatch(
            self._inputs(segments, times, carry),
            *(
                self._send(e.astype(np.float32))
                for e in (*columns, is_real.ravel() / is_real.sum())
            ),
        )

    def _loss(self, batch: ReplayBatch) -> dict[str, Tensor]:
        outputs, unit = self.network.forward(batch.inputs), self.network.value_head.std[0]
        values, returns = outputs.values[:, 0] / unit, batch.returns / unit
        log_probs = outputs.policy.log_prob(batch.actions)
        policy_loss, value_loss = losses.self_imitation(log_probs, values, returns, batch.weights)
        # A cloned step's return is infinite, which says nothing to the critic.
        value_coef = self.settings.value_coef * returns.isfinite().all()
        return {
            "loss": self.weight * (policy_loss + value_coef * value_loss),
            "log_prob": log_probs.dot(batch.weights),
            "share_better": (returns > values).float().dot(batch.weights),
        }

    def _minibatches(self, _: Experience) -> Iterator[Slices[ReplayBatch]]:
        sources = [each for each in (self.buffer.own, self.buffer.given) if each]
        for _step in range(self.settings.batches):
            yield iter([(self.sample(sources), 1.0)])

    def _draw(self, source: Sequence[Segment], count: int) -> list[tuple[Segment, int]]:
        """Sample the first steps of sequences, into which each segment is cut from its start."""
        sequences = -(-np.array([*map(len, source)]) // self.length)
        ends = sequences.cumsum()
        numbers = self.rng.integers(ends[-1], size=count)
        which = ends.searchsorted(numbers, "right")
        firsts = (numbers - ends[which] + sequences[which]) * self.length
        return [(source[i], t) for i, t in zip(which.tolist(), firsts.tolist(), strict=True)]

    def _inputs(self, segments: Sequence[Segment], times: Array, carry: Tensor) -> Inputs:
        """Return inputs for [time, batch] steps. Those before a segment repeat its first."""
        rows = np.maximum(times, 0)[..., None] + np.arange(self.frame_buffer.frame_stack)
        frames = [take(each.frames, rows[:, i].ravel()) for i, each in enumerate(segments)]
        places = np.arange(rows.size).reshape(len(segments), len(times), -1).swapaxes(0, 1)
        stacks = self.frame_buffer.restart({"frames": concatenate(frames), "stacks": places})
        observations = self.frame_buffer.observations(stacks.reshape(times.size, -1))
        return Inputs(observations, self._send(times <= 0), carry)

    def _seen(self, episode: Segment) -> tuple[dict[str, Tensor], Tensor]:
        ones = self._send(np.ones(len(episode), np.float32))
        return self._inputs([episode], np.arange(len(episode))[:, None], ones).observations, ones

    def _as_samples(self, commands: Array) -> Array:
        samples, first = commands.copy(), self.network.policy_head.squash_from
        if first is not None:
            samples[:, first:] = np.arctanh(samples[:, first:].clip(-MAX_SQUASHED, MAX_SQUASHED))
        return samples

    def _send(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.network.device)
