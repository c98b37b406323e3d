"""Exploration via elliptical episodic bonuses (Henaff et al. 2022)."""

import numpy as np
import torch
from torch import Tensor, nn

from outrider.explore.bonuses.base import BuiltInBonus
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.actor_critic import Statistics
from outrider.nets.encoder import Encoder, encoder_for
from outrider.nets.heads import PolicyHead
from outrider.nets.layers import Linear, dense, join
from outrider.rollout.storage import Rollout
from outrider.settings.learning import NetworkSettings, PolicySettings
from outrider.spaces.spaces import Spaces
from outrider.types import Array, State

FEATURES, HIDDEN, RIDGE = 32, 128, 0.1


class E3B(BuiltInBonus):
    """φ(s')ᵀ C⁻¹ φ(s'), where C = λI + Σ φφᵀ over the episode's observations before s'.

    φ is trained so that a can be told from φ(s) and φ(s') (Pathak et al. 2017). So it keeps what
    the agent's actions change, and drops what they cannot.
    """

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        kind = encoder_for(self.fields)
        network = NetworkSettings(
            encoder=kind, hidden=(HIDDEN,), activation="relu", normalize_observations=True
        )
        self.statistics = Statistics(self.fields, network)
        layers = Encoder(self.fields, network, engine.variant), Linear(HIDDEN, FEATURES)
        self.embedding = nn.Sequential(*layers, nn.LayerNorm(FEATURES, elementwise_affine=False))
        self.inverse = dense([2 * FEATURES, HIDDEN], nn.ReLU)
        self.guess = PolicyHead(HIDDEN, spaces.actions, PolicySettings())
        self.inverses: Array = np.empty((0, FEATURES, FEATURES))  # each environment's C⁻¹

    def observe(self, rollout: Rollout) -> None:
        self.statistics.update(rollout.seen(self.slice_size))

    def score(self, rollout: Rollout) -> Tensor:
        before, after = (
            features.cpu().double().numpy().reshape(*rollout.shape, -1)
            for features in self.features(rollout, np.arange(rollout.size))
        )
        empty = np.eye(FEATURES) / RIDGE
        if len(self.inverses) != rollout.shape[1]:
            self.inverses = np.tile(empty, (rollout.shape[1], 1, 1))
        scores = np.empty(rollout.shape)
        for t, starts in enumerate(rollout.starts[:-1]):
            if starts.any():
                self.inverses[starts] = _include(empty, before[t, starts])[0]
            self.inverses, scores[t] = _include(self.inverses, after[t])
        return torch.from_numpy(scores)

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        """-E[log p(a | φ(s), φ(s'))]."""
        guess = self.guess.forward(self.inverse(join([*self.features(rollout, steps)])), None)
        return -guess.log_prob(rollout.actions_at(steps)).mean()

    def features(self, rollout: Rollout, steps: Array) -> tuple[Tensor, ...]:
        """Return φ(s) and φ(s') of these steps. Repeats are encoded once."""
        sides = rollout.stacks[:-1], rollout.next_stacks
        both = [stacks.reshape(rollout.size, -1)[steps] for stacks in sides]
        stacks, places = np.unique(np.concatenate(both), axis=0, return_inverse=True)
        chunks = np.split(stacks, range(self.slice_size, len(stacks), self.slice_size))
        encoded = [
            self.embedding(self.statistics(rollout.pool.observations(chunk))) for chunk in chunks
        ]
        return torch.cat(encoded).index_select(0, rollout.to_device(places.ravel())).chunk(2)

    def get_extra_state(self) -> State:
        return {"inverses": self.inverses}

    def set_extra_state(self, state: State) -> None:
        self.inverses = state["inverses"].copy()


def _include(inverses: Array, features: Array) -> tuple[Array, Array]:
    """Return (C + φφᵀ)⁻¹ by the Sherman-Morrison formula, and φᵀC⁻¹φ."""
    leverage = inverses @ features[:, :, None]
    scores = features[:, None] @ leverage
    return inverses - leverage * (leverage.mT / (1 + scores)), scores.ravel()
