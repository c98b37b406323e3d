"""The settings of the rollout, the network and the update. See also `running`."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.traits import Needs, NeedsTask, Short, Trait

ENCODERS = ("auto", "mlp", "nature", "impala", "grid")
OPTIMIZERS = {"adam": "Adam", "soap": "SOAP"}  # the class in each learn/NAME.py

GAMMA = 0.99
ENDING = ("linear", "floor")  # the schedules that have an end

Shape = v.Choice[Literal["constant", "linear", "floor"]]
Scaling = v.Choice[Literal["none", "sign", "running"]]
Normalization = v.Choice[Literal["minibatch", "rollout", "recent", "running", "none"]]
Activation = v.Choice[Literal["auto", "tanh", "relu", "silu", "elu"]]

BUILT_IN = Needs("a built-in encoder", lambda c: c.network.encoder in ENCODERS)
NATURE = Needs("--encoder nature", lambda c: c.network.encoder == "nature")
MEMORY = Needs("--memory gru or lstm", lambda c: c.network.memory != "none")
GSDE = Needs("--policy.deviation gsde", lambda c: c.policy.deviation == "gsde")
SOAP = Needs("the optimizer soap", lambda c: c.update.optimizer == "soap")
POPART_BONUS = Needs(
    "a bonus and --reward.normalize-values",
    lambda c: c.bonus.name != "none" and c.reward.normalize_values,
)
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
    num_envs: Annotated[v.Count, Short(), Trait.COMMON] = 8
    """How many environments are stepped in parallel."""
    num_steps: Annotated[v.Count, Short()] = 128
    """Steps of each environment between updates. A rollout has num_envs times as many."""
    warmup_steps: Annotated[v.Whole, STATISTICS] = 64
    """Random steps of each environment before training, to start the normalisers' and bonus's
    statistics."""
    stagger: bool = False
    """Start the environments at different times of an episode, so that each rollout has all of its
    phases. A vector that cannot reset one environment alone is not staggered."""


class NetworkSettings(v.Section):
    encoder: Annotated[v.Text, v.OneOf(ENCODERS, True), Short(), Trait.CODE, Trait.INHERITED] = (
        "auto"
    )
    """The network that reads observations. auto is nature for images, grid for cells, else
    mlp."""
    hidden: Annotated[v.OrAuto[v.Items[v.Size]], BUILT_IN, Trait.INHERITED] = None
    """The width of each dense layer. auto is 64,64 for mlp, and 512, 256, 128 for nature, impala,
    grid."""
    critic_hidden: Annotated[v.OrAuto[v.Items[v.Size]], BUILT_IN, Trait.INHERITED] = None
    """The widths of the critic's dense layers, which gives it a network of its own. auto follows
    hidden."""
    image_features: Annotated[v.Whole, NATURE, Trait.INHERITED] = 0
    """The width of a ReLU layer after each image's convolutions, before the parts of an observation
    are joined. 0 is none."""
    activation: Annotated[Activation, BUILT_IN, Trait.INHERITED] = "auto"
    """The dense layers' activation function. auto is tanh for mlp and relu otherwise."""
    layer_norm: Annotated[bool, BUILT_IN, Trait.INHERITED] = False
    """Add LayerNorm to the dense layers, and with impala before every convolution."""
    conv_scale: Annotated[v.Count, NATURE, Trait.INHERITED] = 1
    """Multiplies the number of filters in each convolution."""
    tile: Annotated[v.Whole, NATURE, Trait.INHERITED] = 0
    """If images are drawn from square tiles, a tile's side in pixels. The convolutions then read
    whole tiles, which learns sooner. 0 is for any other image."""
    normalize_observations: Annotated[bool, FLOATS, Trait.INHERITED] = False
    """Standardise vectors and float images by their running mean and standard deviation."""
    vocabulary_size: Annotated[v.Size, BUILT_IN, TEXT, Trait.INHERITED] = 256
    """How many distinct words and symbols of text observations are learned."""
    memory: Annotated[
        v.Choice[Literal["none", "gru", "lstm"]], Short(), Trait.INHERITED, Trait.COMMON
    ] = "none"
    """A recurrent layer, for tasks in which one observation does not show all that matters."""
    memory_size: Annotated[v.Size, MEMORY, Trait.INHERITED] = 64
    """The width of the recurrent layer."""
    sequence_length: Annotated[v.OrAuto[v.Count], MEMORY] = None
    """How many steps back the recurrent layer is trained. It divides num_steps; auto is up to
    32."""


class PolicySettings(v.Section):
    """Continuous actions."""

    traits = (CONTINUOUS, Trait.INHERITED)
    deviation: v.Choice[Literal["learned", "state", "gsde"]] = "learned"
    """The noise on continuous actions: a learned standard deviation, one that depends on the state,
    or gSDE's, which is smooth over time."""
    initial_std: v.OrAuto[v.Positive] = 1.0
    """The noise's first standard deviation, where -1 to 1 spans the action bounds. With gSDE, that
    of each entry of its matrix. With init_from it is auto, which keeps the learned one."""
    resample_every: Annotated[v.Count, GSDE] = 16
    """gSDE: steps between draws of each environment's noise matrix."""
    squash: bool = False
    """Bring continuous actions within their bounds by tanh rather than by clipping."""


class StreamSettings(v.Section):
    gamma: v.Fraction = GAMMA
    """The discount of future reward. The agent looks about 1 / (1 - gamma) steps ahead."""
    weight: v.Weight = 1.0
    """How much this reward counts: the policy follows a weighted sum of task and bonus
    advantages."""
    scaling: Scaling = "none"
    """sign turns each reward into -1, 0 or 1, though scouting makes small penalties count for less;
    running divides by the returns' standard deviation."""
    scale: v.Positive = 1.0
    """Each reward is multiplied by this, after any scaling. Reported scores are not."""


class RewardSettings(StreamSettings):
    """The task's reward."""

    gamma: Annotated[v.OrAuto[v.Fraction], Short(), Trait.COMMON] = GAMMA  # type: ignore[assignment]
    """The discount of future reward. The agent looks about 1 / (1 - gamma) steps ahead. auto
    moves between 0.99 and 0.999, as far as the critic can follow, and is logged as train/gamma."""
    gae_lambda: v.Fraction = 0.95
    """λ of generalised advantage estimation. A lower one trusts the critic more, and is less
    noisy."""
    value_lambda: v.OrAuto[v.Fraction] = None
    """λ of the critic's targets. auto follows gae_lambda. Until an exploring run's twentieth
    success, the task's advantages may use it too: see the manual's page on bonuses."""
    normalize_values: bool = False
    """Train the critic on standardised returns (PopArt), so that their scale does not matter."""
    max_value_gain: Annotated[v.OrNone[v.Positive], POPART_BONUS] = 4.0
    """The norm to which PopArt may raise a value head's weights. With none, a reward that does not
    come has its critic's noise magnified until the policy stops learning."""


class UpdateSettings(v.Section):
    """What every algorithm has. Each may give other defaults and texts, and keeps the traits."""

    optimizer: Annotated[str, v.OneOf(OPTIMIZERS), Short()] = "adam"
    """soap runs Adam in a basis that decorrelates each layer's gradient. It learns more from each
    step, and costs more."""
    vector_rate: Annotated[v.Positive, SOAP] = 1.0
    """A factor on the learning rate of the log standard deviation, biases and LayerNorm's gains.
    The default recipe fits it to the budget, so that action noise takes the whole run to fall."""
    learning_rate: Annotated[v.Positive, Short(), Trait.COMMON] = 3e-4
    """The optimiser's learning rate, at the start of the run."""
    learning_rate_schedule: Shape = "constant"
    """linear moves it to learning_rate_end over the run; floor moves toward 0 until it meets
    that."""
    learning_rate_end: Annotated[v.Weight, scheduled("learning_rate")] = 0.0
    """Where the learning rate's schedule ends."""
    ent_coef: Annotated[v.Weight, Short(), Trait.COMMON] = 0.0
    """The weight of the entropy bonus, at the start. A larger one keeps actions random for
    longer."""
    ent_coef_schedule: Shape = "constant"
    """linear moves it to ent_coef_end over the run; floor moves toward 0 until it meets that."""
    ent_coef_end: Annotated[v.Weight, scheduled("ent_coef")] = 0.0
    """Where the entropy weight's schedule ends."""
    bound_coef: Annotated[v.Weight, CONTINUOUS] = 0.0
    """The weight of a penalty on a mean action beyond its bounds, where clipping would leave it
    without a gradient."""
    advantages: Normalization = "minibatch"
    """Standardise advantages within each minibatch, each rollout or the whole run, or not at
    all."""
    recompute_advantages: Annotated[bool, Short()] = False
    """Estimate advantages and returns anew with the current critic before each epoch."""
    extra_loss: Annotated[v.OrNone[v.Text], Short(), Trait.CODE] = None
    """module:Class of an outrider.Loss, which is added to the policy's loss."""
    epochs: Annotated[v.Count, Short()] = 4
    """How many times each rollout is trained on."""
    minibatch_size: Annotated[v.OrAuto[v.Count], Short()] = None
    """Steps of the rollout that each gradient step learns from. auto is all of them."""
    max_grad_norm: v.Positive = 0.5
    """Each optimiser's gradient is clipped to this norm."""
    adam_epsilon: v.Positive = 1e-5
    """Adam's ε, which is added to the denominator of its step."""
