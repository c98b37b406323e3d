"""The settings of the exploration bonus."""

from typing import Annotated

from outrider.bonuses import BONUSES
from outrider.settings import values as v
from outrider.settings.learning import Scaling, StreamSettings
from outrider.settings.traits import Needs, Short, Trait

BUILT_IN = Needs("a built-in bonus", lambda c: c.bonus.name in BONUSES)
Name = Annotated[v.Text, v.OneOf(("none", *BONUSES), or_class=True)]


def _read_by_some(setting: str) -> Needs:
    readers = [name for name, entry in BONUSES.items() if setting in entry]
    return Needs(f"--bonus {' or '.join(readers)}", lambda c: c.bonus.name in readers)


class BonusSettings(StreamSettings):
    traits = (Needs("a --bonus", lambda c: c.bonus.name != "none"),)
    name: Annotated[Name, Short("bonus"), Trait.SWITCH, Trait.CODE] = "none"
    """The reward for novelty that is added to the task's."""
    scaling: Scaling = "running"
    """sign keeps -1, 0 or 1; running divides by the discounted sum's standard deviation."""
    episodic: bool = False
    """Whether the bonus's return stops at the end of an episode."""
    centered: bool = False
    """Subtract each rollout's mean bonus."""
    share: v.Share = 0.25
    """The share of each minibatch that the bonus's own networks train on."""
    learning_rate: v.OrAuto[v.Positive] = None
    """For the bonus's own networks. auto follows the algorithm's rate and schedule."""
    input_clip: Annotated[v.Positive, _read_by_some("input_clip")] = 5.0
    """Bounds RND's whitened input. A wider bound sets rare pixels apart from uncommon ones."""
    observation_keys: Annotated[v.Items[v.Text], BUILT_IN] = ()
    """The parts of the observation that the bonus sees. Empty means its images, or else all."""
