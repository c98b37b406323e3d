"""Features that keep what the agent's actions change, and drop what they cannot."""

from torch import Tensor, nn

from outrider.explore.bonuses.embedding import FEATURES, HIDDEN, Embedded
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.heads import PolicyHead
from outrider.nets.layers import dense, join
from outrider.settings.learning import PolicySettings
from outrider.spaces.spaces import Spaces


class InverseDynamics(Embedded):
    """φ(s), trained so that a can be told from φ(s) and φ(s') (Pathak et al. 2017)."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.inverse = dense([2 * FEATURES, HIDDEN], nn.ReLU)
        self.guess = PolicyHead(HIDDEN, spaces.actions, PolicySettings())

    def inverse_loss(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        """-E[log p(a | φ(s), φ(s'))]."""
        guess = self.guess.forward(self.inverse(join([before, after])), None)
        return -guess.log_prob(actions).mean()
