"""The pure functions, against hand calculations and slow references."""

import numpy as np
import pytest
import torch
from torch import nn

from outrider.learn import losses, returns
from outrider.learn.adam import Adam
from outrider.learn.advantages import standardize
from outrider.learn.augmentation import shift
from outrider.learn.schedules import Schedule
from outrider.settings.learning import UpdateSettings


def test_advantages_by_hand():
    # γ = λ = 0.5. The second step is cut short, and the third terminates.
    rewards, values, next_values = np.array([[1.0, 2, 3], [4, 2, 1], [2, 6, 9]])
    discounts, traces = np.array([[0.5, 0.5, 0], [0.25, 0, 0]])
    result = returns.generalized_advantages(rewards, values, next_values, discounts, traces)
    assert result.tolist() == [-2 + 0.25 * 3, 3, 2]


def test_explained_variance():
    targets = np.array([1.0, 2, 3])
    assert returns.explained_variance(targets + 5, targets) == 1
    assert returns.explained_variance(np.zeros(3), targets) == 0
    assert returns.explained_variance(targets, np.ones(3)) == 0


def test_losses_by_hand():
    ratio, advantages = torch.tensor([[1.5, 0.5, 1.5, 0.5, 1.1], [1, 1, -1, -1, 2]])
    clip = torch.tensor(0.2)
    expected = -(1.2 + 0.5 - 1.5 - 0.8 + 2.2) / 5
    assert losses.clipped_surrogate(ratio, advantages, clip) == pytest.approx(expected)
    assert losses.clip_fraction(ratio, clip) == pytest.approx(0.8)
    assert losses.kl_estimate(torch.tensor([2.0]).log()) == pytest.approx(1 - np.log(2))
    values, targets, old = torch.tensor([[[2.0], [2]], [[3], [0]], [[1], [1]]])
    assert losses.value_error(values, targets) == (1 + 4) / 2
    assert losses.clipped_value_error(values, targets, old, 0.5) == (1.5**2 + 4) / 2
    assert losses.policy_gradient(torch.tensor([-1.0, -2]), torch.tensor([3.0, 1])) == 2.5


def test_standardize_keeps_a_lone_or_constant_sample_finite():
    lone, constant, usual = standardize([np.array(each) for each in ([3.0], [3.0, 3], [1.0, 2, 3])])
    assert (lone.tolist(), constant.tolist()) == ([3], [0, 0])
    np.testing.assert_allclose(usual, [-1, 0, 1], atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("constant", [4, 4, 4, 4]), ("linear", [4, 3, 2.5, 2]), ("floor", [4, 2, 2, 2])],
)
def test_schedules(shape, expected):
    schedule = Schedule(4, shape, 2, torch.device("cpu"))
    assert [schedule.advance(progress) for progress in (0, 0.5, 0.75, 1)] == expected
    assert schedule.value == expected[-1]


@pytest.mark.parametrize("rate", [0.01, 0.0])
def test_adam_equals_torchs_with_its_gradient_clip(rate):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    adam = Adam([*ours.parameters()], torch.tensor(rate), UpdateSettings())
    reference = torch.optim.Adam(theirs.parameters(), rate, eps=1e-5)
    for scale in (1e-5, 1, 0.01, 10, 0):
        gradient = scale * torch.randn(8)
        theirs.weight.grad, theirs.bias.grad = gradient[:6].view(2, 3).clone(), gradient[6:].clone()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
        torch.testing.assert_close(adam.step(gradient), norm)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_shift_is_a_crop_of_the_padded_image():
    images, shifts = torch.rand(3, 2, 9, 7), torch.tensor([[0, 0], [4, -4], [-1, 2]])
    padded = nn.functional.pad(images, (4, 4, 4, 4), mode="replicate")
    for moved, image, (down, right) in zip(shift(images, shifts), padded, shifts, strict=True):
        assert moved.equal(image[:, 4 - down : 13 - down, 4 - right : 11 - right])
