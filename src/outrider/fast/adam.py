"""Clipping and Adam as one call of torch's fused kernel."""

from typing import Any

import torch
from torch import Tensor

from outrider.learn.adam import BETA1, BETA2, Adam


def fused_descend(adam: Adam, gradient: Tensor, divisor: Tensor) -> None:
    state = [adam.weights], [gradient], [adam.mean], [adam.square], (), [adam.steps]
    options: Any = {"beta1": BETA1, "beta2": BETA2, "eps": adam.epsilon, "weight_decay": 0.0}
    options |= {"amsgrad": False, "maximize": False}
    torch._fused_adam_(*state, lr=adam.rate, grad_scale=divisor, **options)
