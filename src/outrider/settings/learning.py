"""The settings of the rollout, the network and the update. See also `running`."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.traits import Needs, NeedsTask, Short, Since, Trait

ENCODERS = ("auto", "mlp", "nature", "impala", "grid")

ENDING = ("linear", "floor")  # the schedules that have an end

Shape = v.Choice[Literal["constant", "linear", "floor"]]
Scaling = v.Choice[Literal["none", "sign", "running"]]
Normalization = v.Choice[Literal["minibatch", "rollout", "running", "none"]]

BUILT_IN = Needs("a built-in encoder", lambda c: c.network.encoder in ENCODERS)
MEMORY = Needs("--memory gru or lstm", lambda c: c.network.memory != "none")
GSDE = Needs("--policy.deviation gsde", lambda c: c.policy.deviation == "gsde")
CONTINUOUS = NeedsTask("continuous actions", lambda task, _: task.spaces().actions.num_continuous)
TEXT = NeedsTask("text observations", lambda task, _: task.spaces().has("text"))
FLOATS = NeedsTask("vector or float observations", lambda task, _: task.spaces().has_floats)
STATISTICS = NeedsTask(
    "a normaliser, text or a bonus",
    lambda task, c: (
        (c.network.normalize_observations and task.spaces().has_floats)
        or task.spaces().has("text")
        or c.bonus.name != "none"
    ),
)


def scheduled(name: str) -> Needs:
    what = f"{'an' if name[0] in 'aeiou' else 'a'} {name}_schedule with an end"
    return Needs(what, lambda c: getattr(c.update, f"{name}_schedule", "constant") in ENDING)


class RolloutSettings(v.Section):
    num_envs: Annotated[v.Count, Short()] = 8
    """Environments stepped together."""
    num_steps: Annotated[v.Count, Short()] = 128
    """Steps of each environment between updates."""
    warmup_steps: Annotated[v.Whole, STATISTICS] = 64
    """Random steps an environment that seed the normalisers, vocabulary and bonus statistics."""
    first_observations: Annotated[bool, STATISTICS, Since(2, before=False)] = True
    """Statistics take in each episode's first observation, and the policy's no terminated state."""


class NetworkSettings(v.Section):
    encoder: Annotated[v.Text, v.OneOf(ENCODERS, True), Short(), Trait.CODE, Trait.INHERITED] = (
        "auto"
    )
    """The network that turns observations into features. auto follows the observation."""
    hidden: Annotated[v.OrAuto[v.Items[v.Size]], BUILT_IN, Trait.INHERITED] = None
    """Widths of the dense layers. auto is 64,64 for mlp, 512 nature, 256 impala, 128 grid."""
    activation: Annotated[v.Choice[Literal["auto", "tanh", "relu"]], BUILT_IN, Trait.INHERITED] = (
        "auto"
    )
    """Of the dense layers. auto is tanh for mlp and relu otherwise."""
    layer_norm: Annotated[bool, BUILT_IN, Trait.INHERITED] = False
    """Normalise the dense layers, and with impala the input of every convolution."""
    normalize_observations: Annotated[bool, FLOATS, Trait.INHERITED] = False
    """Standardise vectors and float images by running statistics, frozen within a rollout."""
    vocabulary_size: Annotated[v.Size, BUILT_IN, TEXT, Trait.INHERITED] = 256
    """How many distinct words of text observations are learned. Others are skipped."""
    memory: Annotated[v.Choice[Literal["none", "gru", "lstm"]], Short(), Trait.INHERITED] = "none"
    """A recurrent layer after the encoder."""
    memory_size: Annotated[v.Size, MEMORY, Trait.INHERITED] = 64
    """Its width."""
    sequence_length: Annotated[v.OrAuto[v.Count], MEMORY] = None
    """Steps that gradients flow back through memory. Divides num_steps; auto is at most 32."""


class PolicySettings(v.Section):
    """Continuous actions."""

    traits = (CONTINUOUS, Trait.INHERITED)
    deviation: v.Choice[Literal["learned", "state", "gsde"]] = "learned"
    """The Gaussian's standard deviation: a parameter, a function of the state, or gSDE."""
    initial_std: v.Positive = 1.0
    """Its value at the start, where -1 to 1 spans the action bounds. For gSDE, of each weight."""
    resample_every: Annotated[v.Count, GSDE] = 16
    """gSDE: steps between draws of each environment's noise matrix."""
    squash: bool = False
    """Bring samples within bounds by tanh rather than by clipping."""


class StreamSettings(v.Section):
    gamma: v.Fraction = 0.99
    """The discount."""
    weight: v.Weight = 1.0
    """The weight of this stream's advantage."""
    scaling: Scaling = "none"
    """sign keeps -1, 0 or 1; running divides by the discounted sum's standard deviation."""
    scale: v.Positive = 1.0
    """A factor applied after scaling."""


class RewardSettings(StreamSettings):
    """The task's reward."""

    gamma: Annotated[v.Fraction, Short()] = 0.99
    """The discount."""
    gae_lambda: v.Fraction = 0.95
    """λ of the advantage estimate, for every stream."""
    normalize_values: bool = False
    """PopArt: fit every value head to standardised returns."""


class UpdateSettings(v.Section):
    """What every algorithm has. Each may give other defaults and texts, and keeps the traits."""

    learning_rate: Annotated[v.Positive, Short()] = 3e-4
    """Adam's step size at the start."""
    learning_rate_schedule: Shape = "constant"
    """linear goes from the start to the end; floor is max(start·(1 - progress), end)."""
    learning_rate_end: Annotated[v.Weight, scheduled("learning_rate")] = 0.0
    """The end or floor of that schedule."""
    ent_coef: Annotated[v.Weight, Short()] = 0.0
    """The weight of the entropy bonus at the start."""
    ent_coef_schedule: Shape = "constant"
    """As learning_rate_schedule."""
    ent_coef_end: Annotated[v.Weight, scheduled("ent_coef")] = 0.0
    """The end or floor of that schedule."""
    advantages: Normalization = "minibatch"
    """The statistics that standardise advantages."""
    recompute_advantages: Annotated[bool, Short()] = False
    """Estimate advantages and returns anew with the current critic before each epoch."""
    extra_loss: Annotated[v.OrNone[v.Text], Short(), Trait.CODE] = None
    """module:Class of a term to add to the policy's loss."""
    epochs: Annotated[v.Count, Short()] = 4
    """Passes over each rollout."""
    minibatch_size: Annotated[v.OrAuto[v.Count], Short()] = None
    """Steps in each gradient. auto is the whole rollout."""
    max_grad_norm: v.Positive = 0.5
    """Each optimiser's gradient is clipped to this norm."""
    adam_epsilon: v.Positive = 1e-5
    """Added to Adam's denominator."""
