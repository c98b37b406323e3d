"""Statistics and distributions, against hand calculations and torch's own."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider.nets.distributions import Categoricals, Gaussian
from outrider.nets.heads import ValueHead
from outrider.nets.moments import Moments, RunningMoments
from outrider.nets.normalizer import Normalizer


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


def test_popart_leaves_values_as_they_are():
    head, features = ValueHead(4, 2), torch.randn(5, 4)
    before = head(features)
    head.standardize_to(np.array([[100.0, -1], [300, 1]]))
    assert head.mean.tolist() == [200, 0]
    assert head.std.tolist() == [100, 1]
    torch.testing.assert_close(head(features), before, atol=1e-4, rtol=0)


def test_popart_magnifies_a_head_only_up_to_its_limit():
    head, features = ValueHead(4, 2), torch.randn(5, 4)
    before = head(features)
    head.standardize_to(np.array([[0.01, -2], [-0.01, 2]]), max_gain=4)
    assert head.std.tolist() == pytest.approx([0.25, 2])
    assert head.linear.weight.norm(dim=0).tolist() == pytest.approx([4, 0.5])
    torch.testing.assert_close(head(features), before)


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
