"""The settings of an environment with several agents."""

from typing import Annotated, Literal

from outrider.settings import values as v
from outrider.settings.traits import Needs, NeedsTask, Trait

SEVERAL = NeedsTask("an environment with several agents", lambda task, _: task.agents)
COMPETITIVE = Needs(
    "agents that compete, as with --agents.sides 0,1",
    lambda c: c.agents.sides is None or c.agents.compete,
)


class AgentsSettings(v.Section):
    """Several agents in one environment."""

    traits = (SEVERAL,)
    sharing: Annotated[v.Choice[Literal["auto", "none"]], Trait.INHERITED] = "auto"
    """auto gives agents with equal spaces one policy, which is told which of them it plays. none
    gives each agent its own."""
    sides: v.OrAuto[v.Items[v.Whole]] = None
    """The side of each agent, such as 0,0,1,1. Agents on different sides compete. auto finds them
    from the returns of random play."""
    opponents: Annotated[v.Choice[Literal["auto", "current", "pool"]], COMPETITIVE] = "auto"
    """Whom a side plays in a competitive game: the current policy, or in a quarter of the games a
    pool of frozen earlier ones. auto is pool, given two games for each side."""
    magnet: Annotated[v.Weight, COMPETITIVE] = 0.4
    """In a competitive game, the weight of a KL pull toward a slow average of the policy. It keeps
    self-play from cycling."""

    @property
    def compete(self) -> bool:
        return len({*(self.sides or ())}) > 1
