"""The settings of the exploration bonus."""

from typing import Annotated

from outrider.explore.bonuses import BONUSES
from outrider.settings import values as v
from outrider.settings.learning import Scaling, StreamSettings
from outrider.settings.traits import Needs, NeedsTask, Short, Trait

BUILT_IN = Needs("a built-in bonus", lambda c: c.bonus.name in ("auto", *BONUSES))
NETWORKS = Needs("a bonus with networks", lambda c: c.bonus.name not in ("tiling", "patches"))
TILING = Needs("--bonus tiling", lambda c: c.bonus.name in ("auto", "tiling"))
COUNT = Needs("--bonus count", lambda c: c.bonus.name == "count")
GRID = NeedsTask("a grid of MiniGrid's cells", lambda task, _: task.spaces().has("grid"))
Name = Annotated[v.Text, v.OneOf(("auto", "none", *BONUSES), or_class=True)]


class BonusSettings(StreamSettings):
    traits = (Needs("a --bonus", lambda c: c.bonus.name != "none"),)
    name: Annotated[Name, Short("bonus"), Trait.SWITCH, Trait.CODE, Trait.COMMON] = "auto"
    """An exploration bonus: a reward for novelty, for tasks whose own reward is rare. auto adds
    tiling, with fade_above, if random play finds no reward to follow."""
    fade_above: Annotated[v.OrNone[v.Real], TILING] = None
    """The bonus fades as the agent finds rewards above this or, if this is negative, terminations.
    With penalties it is also gone by the middle of the run, and without them it begins a little
    late. With none, rewards do not fade it."""
    until: Annotated[v.OrNone[v.Share], Trait.CHANGEABLE] = None
    """The share of the run, not counting any search, after which the agent learns from the task's
    reward alone. The bonus's weight falls to 0 over the quarter of the run before that. With none
    it has no such end."""
    scaling: Scaling = "running"
    """sign turns each bonus into -1, 0 or 1; running divides by its returns' standard deviation."""
    episodic: bool = False
    """Whether a termination also ends the intrinsic return, so that the agent avoids dying."""
    centered: bool = False
    """Subtract each rollout's mean bonus, so that merely staying alive earns none."""
    share: Annotated[v.Share, NETWORKS] = 0.25
    """The share of each minibatch that the bonus's own networks train on."""
    learning_rate: Annotated[v.OrAuto[v.Positive], NETWORKS] = None
    """The learning rate of the bonus's own networks. auto follows the policy's."""
    changes: Annotated[v.Weight, COUNT, GRID] = 0.0
    """How many new views a change to a grid is worth, such as opening a box. A rare kind is worth
    more, and a repeat in the episode less."""
    observation_keys: Annotated[v.Items[v.Text], BUILT_IN] = ()
    """The parts of the observation that the bonus sees. Empty means its images, or else all."""
