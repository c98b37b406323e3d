"""All the sections, as one typed object."""

from typing import Annotated

from outrider.algorithms.base import Algorithm
from outrider.algorithms.ppo import PPOSettings
from outrider.algorithms.vpg import VPGSettings
from outrider.explore.bonuses.settings import BonusSettings
from outrider.settings import exploring, learning, running, task
from outrider.settings.agents import AgentsSettings
from outrider.settings.traits import Trait
from outrider.settings.values import Choice, OneOf, OrAuto, Section, Text

ALGORITHMS: list[str] = []  # the sections below that are algorithms


class Config(Section):
    """All the settings of a run, as in `Config(ppo={"clip": 0.1})`. The preset fills the rest."""

    preset: Annotated[OrAuto[Choice[Text]], Trait.COMMON] = None
    """The tuned defaults to start from; `outrider presets` lists them. auto suits the
    environment."""
    algo: Annotated[str, OneOf(ALGORITHMS), Trait.COMMON] = "ppo"
    """The learning algorithm."""
    run: running.RunSettings = running.RunSettings()
    env: task.EnvSettings = task.EnvSettings()
    agents: AgentsSettings = AgentsSettings()
    rollout: learning.RolloutSettings = learning.RolloutSettings()
    network: learning.NetworkSettings = learning.NetworkSettings()
    policy: learning.PolicySettings = learning.PolicySettings()
    reward: learning.RewardSettings = learning.RewardSettings()
    bonus: BonusSettings = BonusSettings()
    imitation: exploring.ImitationSettings = exploring.ImitationSettings()
    scout: exploring.ScoutSettings = exploring.ScoutSettings()
    ppo: PPOSettings = PPOSettings()
    vpg: VPGSettings = VPGSettings()
    eval: running.EvalSettings = running.EvalSettings()
    checkpoint: running.CheckpointSettings = running.CheckpointSettings()
    speed: running.SpeedSettings = running.SpeedSettings()
    parallel: running.ParallelSettings = running.ParallelSettings()
    wandb: running.WandbSettings = running.WandbSettings()

    @property
    def update(self) -> Algorithm:
        """The chosen algorithm's section."""
        algorithm: Algorithm = getattr(self, self.algo)
        return algorithm

    @property
    def imitation_weight(self) -> float:
        """`imitation.weight`, with auto settled."""
        if self.imitation.weight is not None:
            return self.imitation.weight
        return exploring.WEIGHT if self.imitation.demonstrations or self.scout.steps else 0.0

    @property
    def aids(self) -> tuple[str, ...]:
        """The help that training had, such as demonstrations. Scores are marked with it."""
        own = {"restores": self.scout.steps, "demonstrations": self.imitation.demonstrations}
        return tuple(aid for aid, used in own.items() if used or aid in self.run.inherited_aids)

    @property
    def rollout_size(self) -> int:
        """The steps that one worker collects for each update."""
        return self.rollout.num_envs * self.rollout.num_steps


ALGORITHMS += [name for name, section in Config() if isinstance(section, Algorithm)]
