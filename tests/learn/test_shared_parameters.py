"""No optimiser goes on stepping weights that are no longer the network's."""

import pytest
import torch
from helpers import train
from torch import nn
from toys import Match

import outrider
from outrider.errors import UsageError
from outrider.learn.adam import Adam
from outrider.settings.learning import UpdateSettings


def test_an_adam_that_another_has_replaced_says_so():
    layer = nn.Linear(1, 1)
    first, second = (
        Adam([*layer.parameters()], torch.tensor(0.1), UpdateSettings()) for _ in range(2)
    )
    before = layer.bias.item()
    second.step(torch.ones(2))
    assert layer.bias.item() == pytest.approx(before - 0.1, abs=1e-5)
    with pytest.raises(UsageError, match="two optimisers share it"):
        first.step(torch.ones(2))


def sharing(layer):
    class Curious(outrider.Bonus):
        def __init__(self, *spaces):
            super().__init__(*spaces)
            self.layer = layer

        def score(self, rollout):
            return torch.ones(rollout.shape)

        def loss(self, rollout, steps):
            return self.layer.bias.sum()

    return lambda space: nn.Sequential(layer), Curious


@pytest.mark.parametrize("other", ["bonus", "vpg's critic", "ppo's critic"])
def test_a_layer_in_two_optimisers_is_refused(other):
    encoder, bonus = sharing(nn.Linear(3, 4))
    settings = {
        "bonus": {"bonus": bonus},
        "vpg's critic": {"algo": "vpg"},
        "ppo's critic": {"ppo.separate_optimizers": True},
    }
    with pytest.raises(UsageError, match="Give each class its own layers"):
        train(Match, encoder=encoder, **settings[other])


def test_a_layer_is_trained_by_one_optimiser_that_has_it_twice_and_by_one_run_after_another():
    encoder, _ = sharing(layer := nn.Linear(3, 4))
    for folder in ("first", "second"):
        before = layer.weight.detach().clone()
        train(Match, folder, encoder=encoder, total_steps=64, **{"ppo.shared_network": False})
        assert not torch.equal(before, layer.weight)
