"""Values that change over a run."""

import torch

KL_FACTOR, LOWEST_RATE, HIGHEST_RATE = 1.5, 1e-5, 1e-2


class Schedule:
    """Holds its value in a tensor, so that kernels and CUDA graphs follow it."""

    def __init__(self, start: float, shape: str, end: float, device: torch.device) -> None:
        self.start, self.shape, self.end = start, shape, end
        self.value = torch.tensor(start, dtype=torch.float32, device=device)
        self.held: float | None = None  # a fixed value that overrides the shape
        self.leader: Schedule | None = None  # while that is held, this keeps its proportion to it

    def advance(self, progress: float) -> float:
        """Move to `progress`, from 0 to 1, and return the new value."""
        value = self.start
        if self.held is not None:
            value = self.held
        elif self.leader and self.leader.held is not None:
            value = self.leader.held * self.start / self.leader.start
        elif self.shape == "linear":
            value = self.start + (self.end - self.start) * progress
        elif self.shape == "floor":
            value = max(self.start * (1 - progress), self.end)
        self.value.fill_(value)
        return value


def rate_for_kl(rate: float, kl: float, desired: float) -> float:
    """Return the next learning rate by rsl_rl's rule. One beyond a bound moves no further out."""
    if kl > 2 * desired:
        return max(rate / KL_FACTOR, min(rate, LOWEST_RATE))
    return min(rate * KL_FACTOR, max(rate, HIGHEST_RATE)) if kl < desired / 2 else rate
