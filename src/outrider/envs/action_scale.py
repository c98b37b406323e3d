"""Finding the size of a useful continuous action, where its bounds are only a limit.

Short episodes of random actions are compared with doing nothing, from the same seeds. A scale's
gain is how much they win by, where they win: that is what a policy gradient could follow.
Where effort costs at once and pays only later, no scale gains much. Then the largest one is taken
that does little harm.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

import numpy as np

from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.envs.trials import trial
from outrider.envs.vector import VectorEnv
from outrider.spaces.actions import HUGE, WIDE, Actions
from outrider.spaces.fields import MASK
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Progress, Warn

EPISODES, STEPS = 16, 16  # for each scale that is tried
FACTOR, MAX_TRIES = 4.0, 15  # from one scale to the next, and how often
BETTER = 1.5  # a scale must gain this many times what the last one did
SURE = 64  # a scale below WIDE was probably meant, and stays unless it is SURE times off
SLIGHT = 0.02  # a gain under this share of the spread of idle returns says nothing
MAX_APART = 16  # more actions than this are scaled together
SEEDS = Seeds(0, Purpose.PROBE)


def with_action_scale(task: Task, report: Progress, warn: Warn) -> Task:
    """Return a user's task with `env.action_scale` set, if random play finds a better one."""
    actions = task.spaces().actions
    if not task.is_calibrated or not actions.num_continuous or task.settings.action_scale:
        return task
    # In units of 1, float32 rows keep small actions exact within wide bounds.
    in_units, scales = _scaled(task, np.ones(1)), actions.scales
    with (
        trial("find the actions' scale", warn),
        closing(open_envs(in_units, task.size or 1, SEEDS)) as envs,
    ):
        scales = _search(actions, partial(_returns, envs), report)
    return task if np.array_equal(scales, actions.scales) else _scaled(task, scales)


def _scaled(task: Task, scales: Array) -> Task:
    scale = tuple(float(f"{scale:.3g}") or 1.0 for scale in scales)
    return task.with_settings(task.settings.model_copy(update={"action_scale": scale}))


def _search(actions: Actions, returns: Callable[[Array], Array], report: Progress) -> Array:
    """Return each action's scale, given the episodes' `returns` under any scales."""
    (low, high), scales = actions.bounds, actions.scales
    idle = returns(0 * scales)
    noise = 2 * np.sqrt(np.mean((returns(0 * scales) - idle) ** 2))  # 0 if seeds settle everything
    spread = float(idle.std() if np.ptp(idle) else abs(idle[0]))

    def effect(own: Array, factor: float) -> tuple[float, float]:
        """Return the gain of some actions at a multiple of their scale, and their harm."""
        changes = returns(np.where(own, factor * scales, 0)) - idle
        return float(np.maximum(changes - noise, 0).mean()), float(-changes.mean() - noise / 2)

    found = scales.copy()
    groups = np.eye(len(scales), dtype=bool) if len(scales) <= MAX_APART else [scales > 0]
    for done, own in enumerate(groups):
        report(done, len(groups))
        if not ((low <= 0) & (high >= 0) & (low < high))[own].all():
            continue  # these cannot do nothing
        effect_of = cache(partial(effect, own))
        factor = _climb(effect_of, 1 / FACTOR)
        if effect_of(factor)[0] < SLIGHT * spread:
            while factor < 1 and effect_of(factor * FACTOR)[1] <= spread:
                factor *= FACTOR
        if factor == 1 and (high / 2 - low / 2 >= HUGE / 2)[own].all():
            factor = _climb(effect_of, FACTOR)
        if scales[own].min() >= WIDE or max(factor, 1 / factor) >= SURE:
            found[own] *= factor
    return found


def _climb(effect: Callable[[float], tuple[float, float]], step: float) -> float:
    """Return the power of `step` after which the gain stops growing."""
    best, (most, harm) = 1.0, effect(1.0)
    for factor in step ** np.arange(1, MAX_TRIES):
        if not most and not (harm > 0 and step < 1):  # larger actions are never tried blindly
            break
        gain, harm = effect(factor)
        if gain > BETTER * most:
            best, most = factor, gain
        elif most:
            break
    return best


def _returns(envs: VectorEnv, scales: Array) -> Array:
    """Return the episodes' returns. Their seeds are the same at each call."""
    units, rng, returns = envs.spaces.actions, SEEDS.generator(), []
    scaled = Actions(units.space, scales.tolist())
    envs.backend.restart(SEEDS)
    for _ in range(-(-EPISODES // envs.num_envs)):
        envs.reset()
        total, playing = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
        for _ in range(STEPS):
            rows = scaled.sample(rng, envs.num_envs, envs.observations.get(MASK))
            step, _ = envs.step(units.encode(scaled.decode(rows)))
            total += playing * step.rewards
            if not (playing := playing & ~step.done).any():
                break
        returns.append(total)
    return np.concatenate(returns)
