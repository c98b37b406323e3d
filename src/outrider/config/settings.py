"""The settings of an experiment, with type, range, default and meaning. See also `running`."""

from typing import Literal

from pydantic import field_validator

from outrider.config.running import (
    CheckpointSettings,
    EvalSettings,
    ParallelSettings,
    RunSettings,
    SpeedSettings,
    WandbSettings,
)
from outrider.config.values import (
    Choice,
    ChoiceOrClass,
    Count,
    Fraction,
    Items,
    Keywords,
    OrAuto,
    OrNone,
    Positive,
    Section,
    Share,
    Size,
    Text,
    Weight,
    Whole,
)
from outrider.core.errors import suggest

FORMAT = 1
ENCODERS = ("auto", "mlp", "nature", "impala", "grid")
BONUSES = ("none", "rnd", "noveld", "count", "e3b", "icm")
WHICH_BONUS = "--bonus rnd, or count if layouts change, or e3b if observations are noisy"

Shape = Choice[Literal["constant", "linear", "floor"]]
Scaling = Choice[Literal["none", "sign", "running"]]
Normalization = Choice[Literal["minibatch", "rollout", "running", "none"]]


def _built_in_or_class(value: str, built_in: tuple[str, ...]) -> str:
    if value not in built_in and ":" not in value:
        raise ValueError(f"choose {', '.join(built_in)} or module:Class.{suggest(value, built_in)}")
    return value


class EnvSettings(Section):
    id: OrNone[Text] = None
    """A Gymnasium or EnvPool id, module:Id, module:factory or file.py:factory."""
    kwargs: Keywords = {}  # noqa: RUF012 (pydantic copies it)
    """Keyword arguments for the environment, as a JSON object."""
    backend: Choice[Literal["auto", "envpool", "gymnasium"]] = "auto"
    """auto picks EnvPool where it has the same task."""
    max_episode_steps: OrNone[Count] = None
    """Cut episodes after this many steps, in place of the registered limit."""
    observation_keys: Items[Text] = ()
    """The parts of a Dict or Tuple observation that the agent sees. Empty means all."""
    image_layout: Choice[Literal["auto", "chw", "hwc", "grid", "flat"]] = "auto"
    """How a 3-D Box is read: channels first, channels last, MiniGrid cells, or plain numbers."""
    sticky_actions: OrAuto[Fraction] = None
    """Atari: the chance that a frame repeats the last action. auto follows the id."""
    life_loss_ends_episode: bool = False
    """Atari: a lost life ends the return that is learned. Scores stay those of whole games."""
    processes: OrAuto[Whole] = None
    """Gymnasium: subprocesses that step the environments. auto is 0 unless a step is slow."""
    timeout: Positive = 120.0
    """Gymnasium: seconds that a subprocess may take to answer before it counts as hung."""
    reseed_every: Count = 500_000
    """EnvPool: steps until episodes move to freshly seeded simulators. Bounds a resume's replay."""


class RolloutSettings(Section):
    num_envs: Count = 8
    """Environments stepped together."""
    num_steps: Count = 128
    """Steps of each environment between updates."""
    warmup_steps: Whole = 64
    """Random steps an environment that seed the normalisers, vocabulary and bonus statistics."""


class NetworkSettings(Section):
    encoder: ChoiceOrClass = "auto"
    """mlp, nature, impala, grid or module:Class. auto follows the observation."""
    hidden: OrAuto[Items[Size]] = None
    """Widths of the dense layers. auto is 64,64 for mlp, 512 nature, 256 impala, 128 grid."""
    activation: Choice[Literal["auto", "tanh", "relu"]] = "auto"
    """Of the dense layers. auto is tanh for mlp and relu otherwise."""
    layer_norm: bool = False
    """Normalise the dense layers, and with impala the input of every convolution."""
    normalize_observations: bool = False
    """Standardise vectors and float images by running statistics, frozen within a rollout."""
    vocabulary_size: Size = 256
    """How many distinct words of text observations are learned. Others are skipped."""
    memory: Choice[Literal["none", "gru", "lstm"]] = "none"
    """A recurrent layer after the encoder."""
    memory_size: Size = 64
    """Its width."""
    sequence_length: OrAuto[Count] = None
    """Steps that gradients flow back through memory. Divides num_steps; auto is at most 32."""

    @field_validator("encoder")
    @classmethod
    def _known(cls, value: str) -> str:
        return _built_in_or_class(value, ENCODERS)


class PolicySettings(Section):
    """Continuous actions."""

    deviation: Choice[Literal["learned", "state", "gsde"]] = "learned"
    """The Gaussian's deviation: a parameter, a function of the state, or gSDE."""
    initial_std: Positive = 1.0
    """The starting deviation, where -1 to 1 spans the action bounds. For gSDE, of each weight."""
    resample_every: Count = 16
    """gSDE: steps between draws of each environment's noise matrix."""
    squash: bool = False
    """Bring samples within bounds by tanh rather than by clipping."""


class StreamSettings(Section):
    gamma: Fraction = 0.99
    """The discount."""
    weight: Weight = 1.0
    """The weight of this stream's advantage."""
    scaling: Scaling = "none"
    """sign keeps -1, 0 or 1; running divides by the deviation of the discounted sum."""
    scale: Positive = 1.0
    """A factor applied after scaling."""


class RewardSettings(StreamSettings):
    """The task's reward."""

    gae_lambda: Fraction = 0.95
    """λ of the advantage estimate, for every stream."""
    normalize_values: bool = False
    """Fit every value head to standardised returns."""


class BonusSettings(StreamSettings):
    """The exploration bonus."""

    name: ChoiceOrClass = "none"
    """none, rnd, noveld, count, e3b, icm or module:Class."""
    scaling: Scaling = "running"
    """sign keeps -1, 0 or 1; running divides by the deviation of the discounted sum."""
    episodic: bool = False
    """Whether the bonus's return stops at the end of an episode."""
    centered: bool = False
    """Subtract each rollout's mean bonus."""
    share: Share = 0.25
    """The share of each minibatch that the bonus's own networks train on."""
    learning_rate: OrAuto[Positive] = None
    """For the bonus's own networks. auto follows the algorithm's rate and schedule."""
    input_clip: Positive = 5.0
    """Bounds RND's whitened input. A wider bound sets rare pixels apart from uncommon ones."""
    observation_keys: Items[Text] = ()
    """The parts of the observation that the bonus sees. Empty means its images, or else all."""

    @field_validator("name")
    @classmethod
    def _known(cls, value: str) -> str:
        return _built_in_or_class(value, BONUSES)


class UpdateSettings(Section):
    """What PPO and VPG have in common."""

    learning_rate: Positive = 3e-4
    """Adam's step size at the start."""
    learning_rate_schedule: Shape = "constant"
    """linear goes from the start to the end; floor is max(start·(1 - progress), end)."""
    learning_rate_end: Weight = 0.0
    """The end or floor of that schedule."""
    ent_coef: Weight = 0.0
    """The weight of the entropy bonus at the start."""
    ent_coef_schedule: Shape = "constant"
    """As learning_rate_schedule."""
    ent_coef_end: Weight = 0.0
    """The end or floor of that schedule."""
    value_learning_rate: OrAuto[Positive] = None
    """The step size of a critic with its own optimiser. auto follows learning_rate."""
    advantages: Normalization = "minibatch"
    """The statistics that standardise advantages."""
    recompute_advantages: bool = False
    """Estimate advantages and returns anew with the current critic before each epoch."""
    extra_loss: OrNone[Text] = None
    """module:Class of a term to add to the policy's loss."""


class PPOSettings(UpdateSettings):
    epochs: Count = 4
    """Passes over each rollout."""
    minibatch_size: Count = 256
    """Steps in each gradient."""
    clip: Positive = 0.2
    """The clip range of the probability ratio at the start."""
    clip_schedule: Shape = "constant"
    """As learning_rate_schedule."""
    clip_end: Weight = 0.0
    """The end or floor of that schedule."""
    value_coef: Weight = 0.5
    """The weight of the value heads' mean squared error."""
    value_clip: OrNone[Positive] = None
    """The clip range of the task's value."""
    target_kl: OrNone[Positive] = None
    """End the epochs when an epoch's mean KL estimate passes 1.5 times this."""
    max_grad_norm: Positive = 0.5
    """Each optimiser's gradient is clipped to this norm."""
    adam_epsilon: Positive = 1e-5
    """Added to Adam's denominator."""
    shared_network: OrAuto[bool] = None
    """Whether actor and critic share encoder and memory. auto shares all but mlp."""
    separate_optimizers: bool = False
    """Give separate networks an optimiser and a gradient clip each."""
    augmentation: Choice[Literal["none", "drac", "rad"]] = "none"
    """Random shifts of images: in consistency terms (drac) or in the PPO loss (rad)."""
    drac_coef: Positive = 0.1
    """The weight of drac's consistency terms."""


class VPGSettings(UpdateSettings):
    epochs: Count = 80
    """Passes of the value phase over each rollout. The policy takes one step."""
    minibatch_size: OrAuto[Count] = None
    """Steps in each gradient of the value phase. auto is the whole rollout."""
    value_learning_rate: OrAuto[Positive] = 1e-3
    """The critic's step size. auto follows learning_rate."""
    advantages: Normalization = "none"
    """The statistics that standardise advantages."""
    max_grad_norm: Positive = 10.0
    """Each optimiser's gradient is clipped to this norm."""
    adam_epsilon: Positive = 1e-8
    """Added to Adam's denominator."""


class Config(Section):
    """All the settings of a run. Those left unset come from the preset."""

    preset: OrAuto[Choice[Text]] = None
    """The preset beneath these settings. auto picks that of the environment's family."""
    algo: Choice[Literal["ppo", "vpg"]] = "ppo"
    """The algorithm."""
    run: RunSettings = RunSettings()
    env: EnvSettings = EnvSettings()
    rollout: RolloutSettings = RolloutSettings()
    network: NetworkSettings = NetworkSettings()
    policy: PolicySettings = PolicySettings()
    reward: RewardSettings = RewardSettings()
    bonus: BonusSettings = BonusSettings()
    ppo: PPOSettings = PPOSettings()
    vpg: VPGSettings = VPGSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    speed: SpeedSettings = SpeedSettings()
    parallel: ParallelSettings = ParallelSettings()
    wandb: WandbSettings = WandbSettings()

    @property
    def update(self) -> PPOSettings | VPGSettings:
        """The chosen algorithm's section."""
        return self.ppo if self.algo == "ppo" else self.vpg

    @property
    def rollout_size(self) -> int:
        return self.rollout.num_envs * self.rollout.num_steps
