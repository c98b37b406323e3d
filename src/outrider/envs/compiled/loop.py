"""The loop that steps a batch of a `CompiledEnv`. As Python, it finds the line of an error."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from outrider.envs.contract import Block
from outrider.types import Array

SCORE, LENGTH, SUCCESS = range(3)  # the columns of a tally
WORDS = 5  # of a generator: PCG64's state and increment, and a spare half of its last draw


class Batch(NamedTuple):
    """All that changes in N environments."""

    states: Array  # [N, state_size]
    generators: Array  # [N, WORDS]
    tallies: Array  # [N, 3], of the episodes in progress

    @classmethod
    def new(cls, count: int, state_size: int) -> "Batch":
        generators = np.zeros((count, WORDS), np.uint64)
        return cls(np.zeros((count, state_size)), generators, np.zeros((count, 3)))


class Rules(NamedTuple):
    decoding: Array  # [width, 4]: each action's centre, scale, lowest value and highest
    rounds_to_whole: bool
    rounds_to_float32: bool
    part: int | slice  # of a decoded row, which `step_state` is given
    limit: float  # of an episode's steps


class Steps(NamedTuple):
    """What T steps take and give, as [T, N, ...] arrays."""

    actions: Array
    observations: Array  # to act on next
    masks: Array
    rewards: Array
    terminated: Array
    done: Array
    final_obs: Array  # only where done, as are the tallies
    tallies: Array
    shares: Array  # in a game, each agent's reward
    movers: Array  # in a game, whose turn is next


class Scratch(NamedTuple):
    """One thread's own. Its generator takes on the state of each environment's in turn."""

    rng: np.random.Generator
    words: Array  # these two are views of that generator's memory
    spare: Array
    action: Array

    @classmethod
    def new(cls, action: Array) -> "Scratch":
        rng = np.random.Generator(np.random.PCG64(0))
        outer = (ctypes.c_uint64 * 2).from_address(rng.bit_generator.ctypes.state_address)
        inner = (ctypes.c_uint64 * (WORDS - 1)).from_address(outer[0])
        return cls(rng, np.ctypeslib.as_array(inner), np.ctypeslib.as_array(outer)[1:], action)

    def seeded(self, seed: int) -> list[int]:
        """Return the words of the generator that Gymnasium makes from this seed."""
        self.rng.bit_generator.state = np.random.PCG64(seed).state
        return [*self.words.tolist(), 0]


def play(
    env: Any,
    rules: Rules,
    batch: Batch,
    steps: Steps,
    block: Block,
    scratch: Scratch,
    only_resets: bool,
    categories: Array,
) -> None:
    """Take a block of environments through the steps, and reset each when its episode ends.

    The block's actor must never read an observation that is outside its `categories`, so one of
    those raises an error.
    """
    rng, words, spare, action = scratch
    for t in range(len(steps.rewards)):
        if block.function:
            block.time[0] = t
            _call(block.function, block.argument)
        for i in block.ids:
            state, tally, done = batch.states[i], batch.tallies[i], only_resets
            for j in range(WORDS - 1):
                words[j] = batch.generators[i, j]
            spare[0] = batch.generators[i, WORDS - 1]

            if not only_resets:
                for j in range(len(action)):  # as `Actions.decode` does
                    value = rules.decoding[j, 0] + rules.decoding[j, 1] * steps.actions[t, i, j]
                    value = min(max(value, rules.decoding[j, 2]), rules.decoding[j, 3])
                    value = np.rint(value) if rules.rounds_to_whole else value
                    action[j] = np.float32(value) if rules.rounds_to_float32 else value
                mover = int(env.current_agent(state))
                reward, terminated = env.step_state(state, action[rules.part], rng)
                if steps.shares.shape[2]:
                    steps.shares[t, i].fill(0)
                    steps.shares[t, i, mover] = reward
                    env.share_reward(state, steps.shares[t, i])
                tally[SCORE] += reward
                tally[LENGTH] += 1
                done = bool(terminated) or tally[LENGTH] >= rules.limit
                steps.rewards[t, i], steps.terminated[t, i] = reward, bool(terminated)
                steps.done[t, i] = done
                if done:
                    tally[SUCCESS] = bool(env.is_success(state))
                    for j in range(len(tally)):
                        steps.tallies[t, i, j] = tally[j]
                    steps.final_obs[t, i].fill(0)
                    env.observe(state, steps.final_obs[t, i])
            if done:
                tally[SCORE] = tally[LENGTH] = 0
                state.fill(0)
                env.reset_state(state, rng)

            observation, mask = steps.observations[t, i], steps.masks[t, i]
            observation.fill(0)
            env.observe(state, observation)
            mask.fill(True)
            env.action_mask(state, mask)
            steps.movers[t, i] = env.current_agent(state)
            for j in range(len(categories)):
                if not 0 <= observation.flat[j] < categories[j]:
                    raise ValueError
            for j in range(WORDS - 1):
                batch.generators[i, j] = words[j]
            batch.generators[i, WORDS - 1] = spare[0]


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, function: Any, argument: Any) -> Any:
    """Call the C function at an address, with one pointer."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
        build.call(build.inttoptr(given[0], kind.as_pointer()), given[1:])

    return types.void(types.int64, types.int64), emit
