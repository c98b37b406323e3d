"""A pull toward a slow average of the policy, without which self-play circles its equilibrium."""

import numpy as np
import torch

from outrider.learn.streams import Stream, task_reward
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.storage import Rollout
from outrider.settings.learning import RewardSettings
from outrider.types import Array, Metrics

FOLLOWING = 0.1  # the share of the way to the policy that the magnet's weights go at each update


class MagnetStream(Stream):
    """The task's scaled reward, less pull · log(π(a|s) / magnet(a|s)).

    That is the KL term of magnetic mirror descent (Sokota et al. 2023), as a reward. It vanishes
    where the policy comes to rest, so unlike entropy it does not move the equilibrium.
    """

    saved = (*Stream.saved, "magnet", "has_begun")

    def __init__(
        self,
        settings: RewardSettings,
        network: ActorCritic,
        magnet: ActorCritic,
        pull: float,
        slice_size: int,
    ) -> None:
        super().__init__("reward", task_reward, settings)
        self.network, self.magnet, self.pull, self.slice_size = network, magnet, pull, slice_size
        self.has_begun = False

    @torch.no_grad()
    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        self._follow()
        rewards, metrics = super().score(rollout)
        every, log_probs = np.arange(rollout.size).reshape(rollout.shape), []
        parts = min(-(-rollout.size // self.slice_size), rollout.shape[1])
        for steps in np.array_split(every, parts, axis=1):
            policy = self.magnet.policy(rollout.inputs(steps))
            log_probs.append(policy.log_prob(rollout.actions_at(steps.ravel())).view(steps.shape))
        log_ratios = (rollout.log_probs - torch.cat(log_probs, dim=1)).cpu().numpy()
        metrics["train/magnet_kl"] = float(log_ratios.mean())
        return rewards - self.pull * log_ratios, metrics

    def _follow(self) -> None:
        self.magnet.statistics.load_state_dict(self.network.statistics.state_dict())
        for slow, own in zip(self.magnet.parameters(), self.network.parameters(), strict=True):
            slow.lerp_(own, FOLLOWING if self.has_begun else 1.0)
        self.has_begun = True
