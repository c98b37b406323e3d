"""The network: observations in, a policy and a value for each reward stream out."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from outrider.nets.distributions import Policy
from outrider.nets.heads import PolicyHead, ValueHead
from outrider.nets.layers import Tensors, Variant, join
from outrider.nets.memory import Memory
from outrider.nets.moments import pooled
from outrider.nets.normalizer import Normalizer, RobustNormalizer
from outrider.nets.words import Vocabulary
from outrider.settings.learning import NetworkSettings
from outrider.spaces.agents import AGENT
from outrider.spaces.fields import MASK, Field


class Inputs(NamedTuple):
    """A batch of sequences. Acting, and a network without memory, use sequences of one step.

    Everything that has one row a step is flat, with time as the slower axis.
    """

    observations: Tensors
    starts: Tensor  # [time, batch]: where an episode begins
    carry: Tensor  # [batch, carry size]: the hidden state before the first step
    rows: Tensor | None = None  # each step's row of `observations`, if these are the distinct ones


class Outputs(NamedTuple):
    """What the network gives for the B steps of a `Batch`, with gradients.

    Attributes:
        policy: The action distribution, with `log_prob(actions)` and `entropy()`, each [B].
        values: [B, heads]. The task's stream is first, and any bonus's second. Any cost's
            follows. With gamma at auto, the last is the task's at the long horizon.
        features: [B, features]: what the policy's head saw.
        carries: [B, carry size]: the hidden state after each step.
    """

    policy: Policy
    values: Tensor
    features: Tensor
    carries: Tensor


class Decision(NamedTuple):
    sample: Tensor
    command: Tensor  # the sample as it goes to the simulator
    log_prob: Tensor
    values: Tensor
    carry: Tensor


class Statistics(nn.Module):
    """The first layer: whatever is fitted to past observations rather than learned by gradient."""

    def __init__(
        self, fields: Sequence[Field], settings: NetworkSettings, variant: Variant = lambda cls: cls
    ) -> None:
        super().__init__()
        layers: dict[str, nn.Module] = {}
        for field in fields:
            if field.kind == "text":
                layers[field.name] = variant(Vocabulary)(settings.vocabulary_size)
            elif settings.normalize_observations and field.is_normalizable:
                shape = (field.shape[0], 1, 1) if field.is_spatial else field.shape
                layers[field.name] = variant(RobustNormalizer)(shape, clip=10)
        self.names, self.layers = list(layers), nn.ModuleList(layers.values())

    def forward(self, observations: Tensors) -> Tensors:
        pairs = zip(self.names, self.layers, strict=True)
        return observations | {name: layer(observations[name]) for name, layer in pairs}

    def update(self, seen: Iterable[tuple[Tensors, Tensor]]) -> None:
        fit(dict(zip(self.names, self.layers, strict=True)), seen)


def fit(layers: dict[str, Any], seen: Iterable[tuple[Tensors, Tensor]]) -> None:
    """Update normalisers and vocabularies, by field, from chunks of observations with counts."""
    measured: dict[str, list[Any]] = {name: [] for name in layers}
    for observations, counts in seen if layers else ():
        for name, layer in layers.items():
            measured[name].append(layer.measure(observations[name], counts))
            if isinstance(layer, Normalizer):  # small arrays that are kept would fragment the heap
                measured[name] = [pooled(measured[name])]
    for name, layer in layers.items():
        layer.update(measured[name])


class Trunk(nn.Module):
    """An encoder, which sees all steps at once, and a memory, which is scanned through them."""

    def __init__(self, encoder: nn.Module, width: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.encoder = encoder
        kind, size = settings.memory, settings.memory_size
        self.memory = None if kind == "none" else Memory(kind, width, size)
        self.width = width + (size if self.memory else 0)
        self.carry_size = self.memory.carry_size if self.memory else 0

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        features = self.encode(inputs.observations)
        if inputs.rows is not None:
            features = features.index_select(0, inputs.rows)
        if self.memory is None:
            return features, features.new_empty(features.shape[0], 0)
        return self.memory.forward(features, inputs.starts, inputs.carry)

    def encode(self, observations: Tensors) -> Tensor:
        features: Tensor = self.encoder(observations)
        return features


class Trunks(nn.Module):
    """A trunk for each policy of a game. Each has its own block of the features, and so its own
    weights in the heads. The blocks of the policies that do not act are zeros.
    """

    policies: Tensor  # each agent's

    def __init__(self, trunks: Sequence[Trunk], policies: Sequence[int]) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(trunks)
        self.width, self.carry_size = len(trunks) * trunks[0].width, trunks[0].carry_size
        self.register_buffer("policies", torch.tensor(policies), persistent=False)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        policy = self.policies[inputs.observations[AGENT].long()]
        if inputs.rows is not None:
            policy = policy.index_select(0, inputs.rows)
        outputs = [(*trunk(inputs), policy == i) for i, trunk in enumerate(self.trunks)]
        hidden = torch.stack([hidden * acts for _, hidden, acts in outputs]).sum(0)
        return join([features * acts for features, _, acts in outputs]), hidden


class ActorCritic(nn.Module):
    """The critic shares the actor's trunk unless it is given its own."""

    def __init__(
        self,
        statistics: Statistics,
        trunk: Trunk | Trunks,
        critic_trunk: Trunk | Trunks | None,
        policy_head: PolicyHead,
        value_head: ValueHead,
    ) -> None:
        super().__init__()
        self.statistics, self.trunk, self.critic_trunk = statistics, trunk, critic_trunk
        self.policy_head, self.value_head = policy_head, value_head
        self.carry_size = trunk.carry_size * (2 if critic_trunk else 1)

    @property
    def device(self) -> torch.device:
        return self.value_head.mean.device

    def snapshot(self) -> dict[str, Any]:
        """Return a copy of the weights and statistics as they are now."""
        return {
            name: value.to("cpu", copy=True) if isinstance(value, Tensor) else deepcopy(value)
            for name, value in self.state_dict().items()
        }

    def actor_parameters(self) -> list[nn.Parameter]:
        return [*self.trunk.parameters(), *self.policy_head.parameters()]

    def critic_parameters(self) -> list[nn.Parameter]:
        own_trunk = self.critic_trunk.parameters() if self.critic_trunk else ()
        return [*own_trunk, *self.value_head.parameters()]

    def forward(self, inputs: Inputs) -> Outputs:
        inputs = self._prepare(inputs)
        policy, features, hidden = self._actor(inputs)
        if self.critic_trunk is None:
            return Outputs(policy, self.value_head(features), features, hidden)
        critic_features, critic_hidden = self._critic_features(inputs)
        hidden = join([hidden, critic_hidden]) if self.carry_size else hidden
        return Outputs(policy, self.value_head(critic_features), features, hidden)

    def policy(self, inputs: Inputs) -> Policy:
        """Return the action distribution, without running the critic."""
        return self._actor(self._prepare(inputs))[0]

    def values(self, inputs: Inputs) -> Tensor:
        """Return the values, without running the actor."""
        return self.value_head.forward(self._critic_features(self._prepare(inputs))[0])

    def decide(
        self, observations: Tensors, starts: Tensor, hidden: Tensor, noise: list[Tensor]
    ) -> Decision:
        """Sample one step's actions with this noise."""
        policy, values, _, hidden = self.forward(Inputs(observations, starts[None], hidden))
        sample = policy.sample(noise)
        command = self.policy_head.command(sample)
        return Decision(sample, command, policy.log_prob(sample), values, hidden)

    def _prepare(self, inputs: Inputs) -> Inputs:
        return inputs._replace(observations=self.statistics(inputs.observations))

    def _actor(self, inputs: Inputs) -> tuple[Policy, Tensor, Tensor]:
        hidden = inputs.carry[:, : self.trunk.carry_size]
        features, hidden = self.trunk(inputs._replace(carry=hidden))
        mask = inputs.observations.get(MASK)
        if mask is not None and inputs.rows is not None:
            mask = mask.index_select(0, inputs.rows)
        return self.policy_head(features, mask), features, hidden

    def _critic_features(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        hidden = inputs.carry[:, self.carry_size - self.trunk.carry_size :]
        return (self.critic_trunk or self.trunk).forward(inputs._replace(carry=hidden))
