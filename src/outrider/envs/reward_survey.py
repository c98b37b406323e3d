"""Finding out by random play whether a task's reward gives an agent anything to follow.

It gives nothing if it is constant, apart from penalties and from a cost of effort.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.envs.trials import trial
from outrider.spaces.fields import MASK
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Progress, Warn

STEPS, MIN_STEPS = 2048, 256  # of all environments together, and of each
CHUNK = 32  # steps between looks at the rewards, so that a dense task is left soon
ACTIONS = 16  # play repeats this many continuous ones, to see whether effort decides the reward
FEW, RARE = 3, 1e-3  # successes are rare if there are fewer, or in a smaller share of the steps
COMMON = 0.1  # the share of the steps that the usual reward has, at least
FEW_LEVELS = 4  # a cost with more values than this may measure progress
ROUNDING = 1e-6  # relative to the usual reward
NOTHING = 1e-12  # a smaller reward counts as 0
SEEDS = Seeds(0, Purpose.PROBE)


class RareReward(NamedTuple):
    usual: float  # the most that a step pays, unless it is a success
    has_mild_penalties: bool  # there are penalties, and none ends an episode
    evidence: str


def is_success(rewards: Array, terminated: Array, usual: float) -> Array:
    """Return which steps beat the usual reward, or end an episode in which each step costs."""
    ends_cost = terminated & (usual < 0) & (rewards > 2 * usual)  # and with no large penalty
    return ends_cost | (rewards > usual + ROUNDING * abs(usual) + NOTHING)


def is_penalty(rewards: Array, usual: float) -> Array:
    return rewards < usual - ROUNDING * abs(usual) - NOTHING


def survey_reward(task: Task, report: Progress, warn: Warn) -> RareReward | None:
    """Return what random play saw if reward is rare, or None if there is no need to explore."""
    found = None
    with trial("see whether reward is rare", warn):
        for verdict in _verdicts(task, report):
            found = verdict  # it stands if play then fails
    return found


def _verdicts(task: Task, report: Progress) -> Iterator[RareReward | None]:
    """Play at random, and now and then judge all steps so far."""
    rng, count, actions = SEEDS.generator(), task.size or 1, task.spaces().actions
    seen, has_moved, discrete = [], False, len(actions.sizes)
    efforts = rng.uniform(-1, 1, (ACTIONS, count, actions.num_continuous))
    efforts[0] = 0
    blocks = [rng.permutation(ACTIONS) for _ in range(max(STEPS // count, MIN_STEPS) // ACTIONS)]
    processes = int(task.sharing == "isolated")
    with closing(open_envs(task, count, SEEDS, processes=processes)) as envs:
        first = {name: rows.copy() for name, rows in envs.reset().items()}
        for t, number in enumerate(np.concatenate(blocks), start=1):
            rows = actions.sample(rng, count, envs.observations.get(MASK))
            rows[:, discrete:] = efforts[number] * rng.choice([-1, 1])  # the same effort either way
            step, _ = envs.step(rows)
            kinds = [hash(tuple(row)) % 2**53 for row in np.abs(rows).tolist()]
            active = slice(None) if step.active is None else step.active
            seen.append(np.array([step.rewards, step.terminated, kinds], float)[:, active])
            has_moved = has_moved or any((step.observations[k] != first[k]).any() for k in first)
            report(t, len(blocks) * ACTIONS)
            if t % CHUNK == 0:
                found = judge(*np.hstack(seen))
                yield found if has_moved else None
                if not found:
                    return


def judge(rewards: Array, terminated: Array, actions: Array) -> RareReward | None:
    """Judge steps of random play. `actions` has equal numbers for steps of equal effort."""
    rewards = np.where(np.abs(rewards) > NOTHING, rewards, 0)
    levels, counts = np.unique(rewards, return_counts=True)
    costs = rewards <= 0
    if (levels <= 0).sum() > FEW_LEVELS:
        if not _is_decided_by(actions[costs], rewards[costs]):
            return None
        usual = float(np.quantile(rewards[costs], 1 - 0.5 / ACTIONS, method="higher"))
        seen = f"the reward was {usual:g}, less a cost of effort"
    elif not len(common := levels[counts >= COMMON * len(rewards)]):
        return None
    else:
        usual = float(common[-1])
        seen = f"the reward was {usual:g}" + (", or a penalty" if levels[0] < usual else "")
    if usual > 0 and (terminated.any() or levels[0] < usual):  # staying alive, or doing well, pays
        return None
    successes = int(is_success(rewards, terminated > 0, usual).sum())
    if successes >= max(FEW, RARE * len(rewards)):
        return None
    share = f"all but {successes}" if successes else "all"
    penalties = is_penalty(rewards, usual)
    is_mild = bool(penalties.any() and not terminated[penalties].any())
    return RareReward(usual, is_mild, f"in {share} of {len(rewards):,} random steps {seen}")


def _is_decided_by(actions: Array, rewards: Array) -> bool:
    """Return whether actions recurred, and nearly always paid what they had the time before."""
    order = np.argsort(actions, kind="stable")
    is_repeat, paid = np.diff(actions[order]) == 0, rewards[order]
    differs = ~np.isclose(paid[1:], paid[:-1], rtol=1e-5, atol=0)
    return bool(is_repeat.sum() >= FEW and differs[is_repeat].mean() <= COMMON)
