"""The settings of self-imitation, demonstrations and scouting."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.traits import Needs, Short, Trait

WEIGHT = 0.5
IMITATING = Needs("--self-imitation above 0", lambda c: c.imitation_weight)
GIVEN = Needs("--demonstrations or --scout", lambda c: c.imitation.demonstrations or c.scout.steps)
Restoring = v.Choice[Literal["auto", "clone", "copy", "replay"]]


class ImitationSettings(v.Section):
    """Learning from kept episodes: the agent's own, demonstrations, and scouted paths."""

    traits = (IMITATING,)
    weight: Annotated[v.OrAuto[v.Weight], Short("self_imitation"), Trait.SWITCH] = None
    """The weight of the loss on kept episodes. auto is 0.5 with demonstrations or scout, else 0."""
    demonstrations: Annotated[v.OrNone[v.Text], Short(), Trait.SWITCH] = None
    """The folder of a Minari dataset, to learn from first and then beside the agent's own play."""
    pretraining: Annotated[v.Whole, GIVEN] = 500
    """Gradient steps that clone the demonstrations, or the paths, before the first rollout."""
    batches: v.Count = 4
    """Gradient steps on kept episodes in each update."""
    batch_size: v.Size = 128
    """Steps in each of those."""
    value_coef: v.Weight = 0.05
    """The weight, within that loss, of pulling the critic up to a kept return."""
    steps: v.Count = 10_000
    """How many of the agent's own steps are kept, if they fit in megabytes."""
    megabytes: v.Positive = 64.0
    """The memory for each of: its own episodes, the unfinished ones, and those it is given."""


class ScoutSettings(v.Section):
    """Searching by restoring the simulator, and learning to retrace the best paths."""

    traits = (Needs("--scout above 0", lambda c: c.scout.steps),)
    steps: Annotated[v.Whole, Short("scout"), Trait.SWITCH] = 0
    """How many of the run's steps go to the search, before any learning. 0 turns it off."""
    restore: Restoring = "auto"
    """How a state comes back. auto is the first of clone, copy and replay to pass a check."""
    cells: v.Count = 30_000
    """The most cells that the archive holds."""
    megabytes: Annotated[v.Positive, Trait.CHANGEABLE, Trait.INCIDENTAL] = 256.0
    """The memory for clones or copies of the simulator. Other states are replayed from those."""
