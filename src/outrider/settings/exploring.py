"""The settings of self-imitation, demonstrations and scouting."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.traits import Needs, Short, Trait

WEIGHT = 0.5
IMITATING = Needs("--self-imitation above 0", lambda c: c.imitation_weight)
GIVEN = Needs("--demonstrations or --scout", lambda c: c.imitation.demonstrations or c.scout.steps)
Option = Annotated[v.T, Trait.SWITCH, Trait.COMMON]
Restoring = v.Choice[Literal["auto", "clone", "copy", "replay"]]


class ImitationSettings(v.Section):
    """Self-imitation from a replay buffer: the agent's episodes, demonstrations and scouting's."""

    traits = (IMITATING,)
    weight: Annotated[Option[v.OrAuto[v.Weight]], Short("self_imitation")] = None
    """How strongly the agent imitates its own best episodes, and any that it is given. auto is 0.5
    with demonstrations, scout, or the bonus patches on one worker, and otherwise 0 (off)."""
    demonstrations: Annotated[Option[v.OrNone[v.Text]], Short()] = None
    """The folder of a Minari dataset, to learn from first and then beside the agent's own play."""
    pretraining: Annotated[v.Whole, GIVEN] = 500
    """Gradient steps that clone the demonstrations, or scouting's trajectories, before training."""
    batches: v.Count = 4
    """Gradient steps on the replay buffer in each update."""
    batch_size: v.Size = 128
    """The batch size of those gradient steps."""
    value_coef: v.Weight = 0.05
    """How strongly the critic is pulled up to the return of a replayed episode."""
    steps: v.Count = 10_000
    """The replay buffer's capacity for the agent's own steps, if they fit in megabytes."""
    megabytes: v.Positive = 64.0
    """The memory for the agent's own episodes. Unfinished and given ones each get as much."""


class ScoutSettings(v.Section):
    """Go-Explore: a search that restores the simulator, and then robustifying what it found."""

    traits = (Needs("--scout above 0", lambda c: c.scout.steps),)
    steps: Annotated[Option[v.Whole], Short("scout")] = 0
    """Spend the run's first N steps on a search that restores the simulator to earlier states, and
    then learn to follow the best trajectories that it found. 0 is off."""
    restore: Restoring = "auto"
    """How the simulator is restored: by its own clone_state, by a deep copy, or by replaying the
    actions. auto is the first of these that passes a check."""
    cells: v.Count = 30_000
    """The most cells that the search's archive holds."""
    megabytes: Annotated[v.Positive, Trait.CHANGEABLE, Trait.INCIDENTAL] = 256.0
    """The memory for clones or copies of the simulator. Other states are replayed from those."""
