"""Features that keep what the agent's actions change, and drop what they cannot."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from outrider.config.settings import NetworkSettings, PolicySettings
from outrider.core.fields import Field
from outrider.core.spaces import Spaces
from outrider.core.types import Array
from outrider.nets.actor_critic import Statistics
from outrider.nets.encoder import Encoder, encoder_for
from outrider.nets.heads import PolicyHead
from outrider.nets.layers import Linear, dense, join
from outrider.rewards.bonus import Bonus
from outrider.rollout.record import Rollout

FEATURES, HIDDEN = 32, 128


class InverseDynamics(Bonus):
    """φ(s), trained so that a can be told from φ(s) and φ(s') (Pathak et al. 2017)."""

    def __init__(self, spaces: Spaces, fields: Sequence[Field], chunk: int) -> None:
        super().__init__(spaces.observation, spaces.action)
        settings = NetworkSettings(
            encoder=encoder_for(fields),
            hidden=(HIDDEN,),
            activation="relu",
            normalize_observations=True,
        )
        self.chunk, self.statistics = chunk, Statistics(fields, settings)
        self.embedding = nn.Sequential(
            Encoder(fields, settings),
            Linear(HIDDEN, FEATURES),
            nn.LayerNorm(FEATURES, elementwise_affine=False),
        )
        self.inverse = dense([2 * FEATURES, HIDDEN], nn.ReLU)
        self.guess = PolicyHead(HIDDEN, spaces.actions, PolicySettings())

    def observe(self, rollout: Rollout) -> None:
        self.statistics.update(rollout.seen(self.chunk))

    def features(self, rollout: Rollout, steps: Array) -> tuple[Tensor, Tensor]:
        """φ(s) and φ(s') of these steps. Each distinct observation is encoded once."""
        both = [
            each.reshape(rollout.size, -1)[steps]
            for each in (rollout.stacks[:-1], rollout.next_stacks)
        ]
        stacks, places = np.unique(np.concatenate(both), axis=0, return_inverse=True)
        chunks = np.split(stacks, range(self.chunk, len(stacks), self.chunk))
        encoded = [self.embedding(self.statistics(rollout.pool.observations(e))) for e in chunks]
        before, after = (
            torch.cat(encoded).index_select(0, rollout.to_device(places.ravel())).chunk(2)
        )
        return before, after

    def inverse_loss(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        """-E[log p(a | φ(s), φ(s'))]."""
        guess = self.guess.forward(self.inverse(join([before, after])), None)
        return -guess.log_prob(actions).mean()
