"""The pure functions, against hand calculations and slow references."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from outrider.core import losses, returns
from outrider.core.moments import Moments, RunningMoments
from outrider.core.seeds import Seeds, Use
from outrider.learn.adam import Adam
from outrider.learn.advantages import standardize
from outrider.learn.augmentation import shift
from outrider.learn.schedules import Schedule
from outrider.nets.distributions import Categoricals, Gaussian
from outrider.nets.heads import ValueHead
from outrider.nets.normalizer import Normalizer


def test_advantages_by_hand():
    # γ = λ = 0.5. The second step is cut short, and the third terminates.
    rewards, values, next_values = np.array([[1.0, 2, 3], [4, 2, 1], [2, 6, 9]])
    discounts, traces = np.array([[0.5, 0.5, 0], [0.25, 0, 0]])
    result = returns.advantages(rewards, values, next_values, discounts, traces)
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


@settings(max_examples=25)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(0, 99))
def test_running_moments_equal_those_of_all_samples(sizes, seed):
    rng, moments = np.random.default_rng(seed), RunningMoments((2,))
    parts = [rng.normal(1e4, 3, (size, 2)) for size in sizes]
    for part in parts:
        moments.update(Moments.of(part))
    np.testing.assert_allclose(moments.mean, np.concatenate(parts).mean(0))
    np.testing.assert_allclose(moments.variance, np.concatenate(parts).var(0), atol=1e-9)


def test_normalizer_weighs_samples_by_their_counts_and_is_exact_far_from_zero():
    normalizer = Normalizer((2,), clip=5)
    samples, counts = torch.tensor([[1e6, 7], [1e6 + 8, 7]]), torch.tensor([3.0, 1])
    normalizer.update([normalizer.measure(samples, counts)])
    assert normalizer.moments.mean.tolist() == [1e6 + 2, 7]
    assert normalizer.moments.variance.tolist() == [12, 0]
    whitened = normalizer(torch.tensor([[1e6 + 8, 7], [0, 8]]))
    torch.testing.assert_close(whitened, torch.tensor([[6 / 12**0.5, 0], [-5, 5]]))


def test_standardize_keeps_a_lone_or_constant_sample_finite():
    lone, constant, usual = standardize([np.array(each) for each in ([3.0], [3.0, 3], [1.0, 2, 3])])
    assert (lone.tolist(), constant.tolist()) == ([3], [0, 0])
    np.testing.assert_allclose(usual, [-1, 0, 1], atol=1e-7)


def test_value_normalisation_leaves_values_as_they_are():
    head, features = ValueHead(4, 2), torch.randn(5, 4)
    before = head(features)
    head.standardize_to(np.array([[100.0, -1], [300, 1]]))
    assert head.mean.tolist() == [200, 0]
    assert head.std.tolist() == [100, 1]
    torch.testing.assert_close(head(features), before, atol=1e-4, rtol=0)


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
    adam = Adam([*ours.parameters()], torch.tensor(rate), 1e-5, 0.5)
    reference = torch.optim.Adam(theirs.parameters(), rate, eps=1e-5)
    for scale in (1e-5, 1, 0.01, 10, 0):
        gradient = scale * torch.randn(8)
        theirs.weight.grad, theirs.bias.grad = gradient[:6].view(2, 3).clone(), gradient[6:].clone()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
        torch.testing.assert_close(adam.step(gradient), norm)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_distributions_equal_torchs():
    torch.manual_seed(0)
    first, second, numbers = torch.randn(3, 5, 2, 3)
    pairs = [
        (
            [Categoricals(each.log_softmax(-1)) for each in (first, second)],
            [torch.distributions.Categorical(logits=each) for each in (first, second)],
            torch.randint(3, (5, 2)).float(),
        ),
        (
            [Gaussian(each[:, 0], each[:, 1]) for each in (first, second)],
            [torch.distributions.Normal(each[:, 0], each[:, 1].exp()) for each in (first, second)],
            numbers[:, 0],
        ),
    ]
    for (ours, our_target), (theirs, their_target), actions in pairs:
        torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions).sum(1))
        torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1))
        divergence = torch.distributions.kl_divergence(their_target, theirs).sum(1)
        torch.testing.assert_close(ours.kl_from(our_target), divergence)


def test_shift_is_a_crop_of_the_padded_image():
    images, shifts = torch.rand(3, 2, 9, 7), torch.tensor([[0, 0], [4, -4], [-1, 2]])
    padded = nn.functional.pad(images, (4, 4, 4, 4), mode="replicate")
    for moved, image, (down, right) in zip(shift(images, shifts), padded, shifts, strict=True):
        assert moved.equal(image[:, 4 - down : 13 - down, 4 - right : 11 - right])


def test_seeds_fit_envpool_and_differ_between_uses():
    seeds = {use: {Seeds(7, use).integer(i) for i in range(300)} for use in Use}
    assert len(set().union(*seeds.values())) == 300 * len(Use)
    assert max(map(max, seeds.values())) < 2**31
