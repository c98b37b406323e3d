"""SOAP, against its formula in float64 and on a problem that it is made for."""

import numpy as np
import pytest
import torch
from helpers import plan
from torch import nn
from toys import Aim

from outrider.learn.adam import Adam
from outrider.learn.soap import MAX_SIDE, SOAP
from outrider.settings.learning import UpdateSettings


def optimizer(kind, *shapes, rate=0.01, **settings):
    weights = [nn.Parameter(torch.zeros(shape)) for shape in shapes]
    settings = UpdateSettings(adam_epsilon=1e-8, max_grad_norm=1e9, **settings)
    return kind(weights, torch.tensor(rate), settings)


def test_a_step_is_adams_in_the_eigenbases():
    soap, rng = optimizer(SOAP, (3, 4)), np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, n))).Q for n in (3, 4))
    for side, basis in zip(soap.sides, (left, right), strict=True):
        side.basis.copy_(torch.tensor(basis))
    gradients, mean, square, expected = rng.normal(size=(5, 3, 4)), 0, 0, 0
    for t, gradient in enumerate(gradients, start=1):
        soap.step(torch.tensor(gradient).float().ravel())
        turned = left.T @ gradient @ right
        mean, square = 0.9 * mean + 0.1 * turned, 0.99 * square + 0.01 * turned**2
        step = mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.99**t))
        expected -= 0.01 * left @ step @ right.T
    np.testing.assert_allclose(soap.parameters[0].detach(), expected, atol=1e-6)
    np.testing.assert_allclose(soap.sides[0].covariance, sum(g @ g.T for g in gradients), atol=1e-4)
    np.testing.assert_allclose(soap.sides[1].covariance, sum(g.T @ g for g in gradients), atol=1e-4)


def test_refreshes_find_the_eigenvectors_and_keep_the_momentum():
    soap, rng = optimizer(SOAP, (3, 3)), np.random.default_rng(0)
    for gradient in rng.normal(size=(4, 3, 3)) * [9, 3, 1]:
        soap.step(torch.tensor(gradient).float().ravel())
    (left, right), momentum = soap.sides, soap.mean.view(3, 3).clone()
    for _ in range(30):
        soap.refresh()
    for side in soap.sides:
        turned = side.basis.T @ side.covariance @ side.basis
        assert (turned - turned.diag().diag()).abs().max() < 1e-3 * turned.trace()
    now = left.basis @ soap.mean.view(3, 3) @ right.basis.T
    torch.testing.assert_close(now, momentum, atol=1e-4, rtol=1e-4)


def test_only_short_sides_of_matrices_get_a_basis():
    soap = optimizer(SOAP, (5,), (MAX_SIDE + 1, 4), (2, 2, 3, 3), (6, 1))
    assert [(side.parameter, side.axis) for side in soap.sides] == [(1, 1), (2, 0), (2, 1), (3, 0)]


def test_a_convolution_learns_as_the_matrix_of_its_filters():
    both = optimizer(SOAP, (3, 2, 2, 2)), optimizer(SOAP, (3, 8))
    for gradient in torch.randn(6, 24, generator=torch.Generator().manual_seed(0)):
        for soap in both:
            soap.step(gradient.clone())
            soap.refresh()
    assert torch.equal(both[0].weights, both[1].weights)


def test_only_vectors_have_the_vector_rate():
    soap = optimizer(SOAP, (2,), (2, 1), vector_rate=3)
    soap.step(torch.ones(4))
    np.testing.assert_allclose(soap.weights, [-0.03, -0.03, -0.01, -0.01], rtol=1e-5)


@pytest.mark.parametrize(
    ("steps", "rate"), [(1000, 4), (102_400, 3.5), (1_024_000, 0.35), (10**8, 0.25)]
)
def test_the_vector_rate_suits_the_budget(steps, rate):
    assert plan(Aim, total_steps=steps).config.ppo.vector_rate == rate


def test_it_solves_a_regression_on_correlated_inputs_sooner_than_adam():
    def error(kind):
        own, rng = optimizer(kind, (8, 4), rate=0.1), torch.Generator().manual_seed(0)
        mixing, truth = 1 + 0.3 * torch.randn(8, 8, generator=rng), torch.randn(8, 4, generator=rng)
        for t in range(400):
            inputs = torch.randn(64, 8, generator=rng) @ mixing
            own.step((inputs.T @ inputs @ (own.weights.view(8, 4) - truth)).ravel() / 64)
            if t % 10 == 0:
                own.refresh()
        return (mixing @ (own.weights.view(8, 4) - truth)).square().sum()

    assert error(SOAP) < error(Adam) / 3
