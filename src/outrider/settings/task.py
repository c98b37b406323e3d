"""The settings of the environment."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.learning import CONTINUOUS
from outrider.settings.traits import Needs, NeedsTask, Short, Trait

# Each is envs/NAME_backend.py, and auto asks them in this order.
BACKENDS = ("envpool", "gymnasium", "compiled")
ImageLayout = v.Choice[Literal["auto", "chw", "hwc", "grid", "flat"]]
ON_GYMNASIUM = Needs("--backend gymnasium", lambda c: c.env.backend in ("auto", "gymnasium"))
OFF_ENVPOOL = Needs("--backend gymnasium", lambda c: c.env.backend != "envpool")
ON_ENVPOOL = Needs("--backend envpool", lambda c: c.env.backend in ("auto", "envpool"))
ATARI = NeedsTask("an Atari game", lambda task, _: task.family.is_atari)
PLANES = NeedsTask("a Box observation of 2 to 4 axes", lambda task, _: task.spaces().has_planes)


class EnvSettings(v.Section):
    id: Annotated[v.OrNone[v.Text], Short("env"), Trait.CODE] = None
    """A Gymnasium or EnvPool id, module:Id, module:factory or file.py:factory."""
    kwargs: Annotated[v.Keywords, Short("env_kwargs"), Trait.COMMON] = {}  # noqa: RUF012 (pydantic copies it)
    """Keyword arguments for the environment, as a JSON object."""
    wrappers: Annotated[v.References, Short(), Short("wrapper"), Trait.CODE] = ()
    """module:Class of each Gymnasium wrapper, innermost first. The flag can be repeated."""
    backend: Annotated[str, v.OneOf(("auto", *BACKENDS)), Short()] = "auto"
    """The library that runs the environment. auto is compiled for a CompiledEnv, and
    EnvPool, the faster, if it has the same task."""
    max_episode_steps: Annotated[v.OrNone[v.Count], Short(), Trait.COMMON] = None
    """Truncate episodes after this many steps, in place of the registered limit."""
    reward_weights: Annotated[v.Items[v.Real], Short()] = ()
    """If step's reward is an array of terms, the weight of each. Term i is logged as reward_i."""
    cost_limit: Annotated[v.OrNone[v.Weight], Short()] = None
    """Keep the mean over episodes of the sum of info["cost"] at or under this."""
    observation_keys: Annotated[v.Items[v.Text], Trait.INHERITED] = ()
    """The parts of a Dict or Tuple observation that the agent sees. Empty means all."""
    critic_keys: Annotated[v.OrAuto[v.Items[v.Text]], Short(), Trait.INHERITED] = None
    """The parts of a Dict or Tuple observation that only the critic reads. auto is any part named
    privileged, and beside one named policy also critic and teacher. [] is none."""
    frame_stack: Annotated[v.OrAuto[v.Size], Short(), Trait.INHERITED, Trait.COMMON] = None
    """The agent sees its last N observations. auto is 1, or the 4 of Atari and CarRacing."""
    image_layout: Annotated[ImageLayout, PLANES, Trait.INHERITED] = "auto"
    """How an array observation is read: as an image with channels first (chw) or last (hwc), as
    MiniGrid's cells (grid), or as plain numbers (flat)."""
    action_scale: Annotated[v.OrAuto[v.Items[v.Positive]], CONTINUOUS, Trait.INHERITED] = None
    """The size of a useful continuous action: one number, or one for each. auto is half the range
    of its bounds, or else 1, unless random play in your own environment finds a better size."""
    sticky_actions: Annotated[v.OrAuto[v.Fraction], ATARI] = None
    """Atari: the chance that a frame repeats the last action. auto follows the id."""
    life_loss_ends_episode: Annotated[bool, ATARI] = False
    """Atari: learn as if a lost life ended the episode. Scores stay those of whole games."""
    processes: Annotated[
        v.OrAuto[v.Whole], ON_GYMNASIUM, Trait.CHANGEABLE, Trait.INCIDENTAL, Trait.LOCAL
    ] = None
    """Gymnasium: subprocesses that step the environments. auto is 0 unless a step is slow."""
    timeout: Annotated[v.Seconds, OFF_ENVPOOL, Trait.CHANGEABLE, Trait.INCIDENTAL] = 120.0
    """Gymnasium and compiled: seconds that a step or a reset may take before it counts as hung."""
    reseed_every: Annotated[v.Count, ON_ENVPOOL] = 500_000
    """EnvPool: steps between fresh seeds. A resume has to replay up to this many steps."""
