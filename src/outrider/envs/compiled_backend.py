"""A `CompiledEnv` as a compiled batch. Its arrays are its whole state, so nothing is replayed."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from outrider.envs import gymnasium_backend
from outrider.envs.calls import EnvCall
from outrider.envs.compiled.compiling import compile_loop
from outrider.envs.compiled.env import CompiledEnv, action_dtype, defines
from outrider.envs.compiled.game import NO_SUCH_AGENT, CompiledGame
from outrider.envs.compiled.lines import naming_the_line
from outrider.envs.compiled.loop import LENGTH, SCORE, SUCCESS, Batch, Rules, Scratch, Steps, play
from outrider.envs.contract import TERMINATED, Backend, Block, Step, Turn
from outrider.envs.families.base import Env, Family
from outrider.envs.guard import watchdog_for
from outrider.envs.making import Factory, time_limits
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.spaces.actions import DiscreteActions
from outrider.spaces.agents import AGENT
from outrider.spaces.fields import MASK
from outrider.system.generators import own_globals
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State

EMPTY = np.zeros(0, np.int64)
COMPARED_STEPS = 200
DIFFERENCES = (
    "When compiled, an int has 64 bits, an int to a negative power is 0, a small NumPy int is"
    " widened, ~ negates a bool, and a long list is an array. Write it so that both agree."
)


def find(family: Family, factory: Factory | None) -> Task:
    """Only making an environment shows its kind, so `describe` chooses this back end too."""
    task = gymnasium_backend.find(family, factory)
    if task.backend != "compiled":
        why = task.why_not_compiled or "it is not a subclass of outrider.CompiledEnv"
        raise UsageError(f"{family.id} cannot be compiled: {why}. Use --backend auto.")
    return task


def start(task: Task, num_envs: int, seeds: Seeds, threads: int, processes: int) -> Backend:
    return CompiledBackend(task, num_envs, seeds)


class CompiledBackend:
    """One instance gives the functions and the parameters of all the environments."""

    def __init__(self, task: Task, num_envs: int, seeds: Seeds) -> None:
        self.task, self.spaces, self.everyone = task, task.spaces(), np.arange(num_envs)
        self.envs: list[Env] = []
        with own_globals(Seeds(0, Purpose.PROBE).integer()):  # so that each draws the same tables
            self.made = task.make()
        if isinstance(self.made, CompiledGame):  # the loop does its work
            self.made = self.made.game
        self.env = env = cast(CompiledEnv, self.made.unwrapped)
        self.scratch = self._scratch()
        self._scratches: dict[int, Scratch] = {}  # one for each block
        self.batch = Batch.new(num_envs, env.state_size)
        self.steps = self.allocate(1)  # the last one
        self.restart(seeds)
        self.watchdog = watchdog_for(task.settings)

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        self.seeds, self.limit, self.resets = seeds, limit, 0
        self._compile()

    def reset(self) -> Arrays:
        """Seed each generator as Gymnasium's back end would. Later episodes draw on from it."""
        self.resets += 1
        seeds = (self.seeds.integer(i, self.resets) for i in self.everyone.tolist())
        self.batch.generators[:] = np.array([*map(self.scratch.seeded, seeds)], np.uint64)
        self._step(self.everyone, only_resets=True)
        return self._observations(slice(None))

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        steps, rows = self.steps, slice(None) if ids is None else ids
        steps.actions[0] = actions
        self._step(ids := self.everyone[rows], only_resets=False)
        outcomes = steps.rewards[0, ids], steps.terminated[0, ids], (done := steps.done[0, ids])
        step = Step(self._observations(rows), *outcomes, final_obs={}, infos=[], signals={})
        if len(ended := ids[done]):
            step.final_obs = self.read(steps.final_obs[0, ended])
            successes = self.tallied(steps.tallies[0, ended])[-1].tolist()
            step.infos = [{"is_success": success} for success in successes]
        return self._with_turn(step, ids) if self.task.agents else step

    def call(self, request: EnvCall) -> list[Any]:
        if request.name == "state":
            if request.kind != "get":
                raise UsageError("a callback cannot set `state`. Set a parameter instead.")
            return list(self.batch.states.copy())
        answer = request.apply(self.made)
        if request.kind != "get":
            self._compile()
        return [answer] * len(self.everyone)

    def state_dict(self) -> State:
        arrays = {name: array.copy() for name, array in self.batch._asdict().items()}
        last = {"observations": self.steps.observations.copy(), "masks": self.steps.masks.copy()}
        if self.task.agents:
            last["movers"] = self.steps.movers.copy()
        why_not = "the size of the environment's state has changed"
        return {**arrays, **last, "resets": self.resets, "why_not": why_not}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        for requests in state["calls"][0].values() if "calls" in state else ():
            for request in requests:
                self.call(request)
        self.resets = state["resets"]
        if state["states"].shape != self.batch.states.shape:
            return None
        for name, array in self.batch._asdict().items():
            array[:] = state[name]
        self.steps.observations[:], self.steps.masks[:] = state["observations"], state["masks"]
        if self.task.agents:
            self.steps.movers[:] = state["movers"]
        return self._observations(slice(None))

    def close(self) -> None:
        with closing(self.watchdog):
            self.made.close()

    def allocate(self, count: int) -> Steps:
        """Return room for so many steps."""
        space, actions = self.env.observation_space, self.spaces.actions
        shape = count, len(self.everyone)
        is_category = isinstance(space, Discrete | MultiDiscrete)
        frames = (*shape, *(space.shape or (1,))), np.int32 if is_category else space.dtype
        return Steps(
            actions=np.empty((*shape, actions.width), np.float32),
            observations=np.zeros(*frames),
            masks=np.zeros((*shape, sum(actions.sizes) * self.spaces.masked), bool),
            rewards=np.empty(shape),
            terminated=np.empty(shape, bool),
            done=np.empty(shape, bool),
            final_obs=np.empty(*frames),
            tallies=np.empty((*shape, 3)),
            shares=np.empty((*shape, len(self.env.possible_agents))),
            movers=np.zeros(shape, np.int64),
        )

    def read(self, observations: Array, masks: Array | None = None, movers: Any = 0) -> Arrays:
        """Return the fields of some observations. A final one has no mask, and allows all."""
        given: Any = observations
        if self.task.agents:
            given = {"observation": observations, AGENT: np.resize(movers, len(observations))}
        arrays = self.spaces.read_batch(given)
        if self.spaces.masked:
            shape = len(observations), *self.spaces.mask.shape
            arrays[MASK] = np.ones(shape, bool) if masks is None else masks.copy()
        return arrays

    def tallied(self, tallies: Array) -> tuple[Array, Array, Array]:
        """Return the scores, lengths and successes of some episodes. A success may be None."""
        successes = tallies[:, SUCCESS].astype(bool)
        if not defines(self.env, "is_success"):
            successes = np.full(len(tallies), None)
        return tallies[:, SCORE].copy(), tallies[:, LENGTH].astype(int), successes

    def play(self, steps: Steps, categories: Array, block: Block) -> None:
        """Take a block through all the steps. Other threads may do so with other blocks."""
        if block.argument not in self._scratches:
            self._scratches[block.argument] = self._scratch()
        scratch = self._scratches[block.argument]
        self.loop(self.rules, self.batch, steps, block, scratch, False, categories)

    def arrive(self, steps: Steps) -> Arrays:
        """Return the observations that these steps, which `play` took, have led to."""
        self.steps.observations[0], self.steps.masks[0] = steps.observations[-1], steps.masks[-1]
        return self._observations(slice(None))

    def undoing(self) -> Callable[[], None]:
        """Return a function that puts the environments back as they are now."""
        before = [array.copy() for array in self.batch]

        def undo() -> None:
            for array, saved in zip(self.batch, before, strict=True):
                array[:] = saved

        return undo

    def compare_with_python(self) -> None:
        """Take some random steps both compiled and as Python, and raise if the two differ.

        numba gives a few expressions another value, and some of Python's errors a number.
        """
        rng, steps, name = self.seeds.generator(), self.steps, type(self.env).__name__
        results = {"state": self.batch.states, "reward": steps.rewards}
        results |= {"termination": steps.terminated, "observation": steps.observations}
        results |= {"action mask": steps.masks}
        self.reset()
        for t in range(COMPARED_STEPS):
            masks = steps.masks[0] if self.spaces.masked else None
            steps.actions[0] = self.spaces.actions.sample(rng, len(self.everyone), masks)
            undo = self.undoing()
            self._step(self.everyone, only_resets=not t)
            self._observations(slice(None))  # in a game, it checks whose turn it is
            compiled = {key: values.copy() for key, values in results.items()}
            undo()
            with self.watchdog, naming_the_line(self.env), np.errstate(all="ignore"):
                play(self.env, *self._arguments(self.everyone, only_resets=not t))
            for key, python in results.items():
                differs = ~np.isclose(compiled[key], python, 1e-3, 1e-5, equal_nan=True)
                if differs.any():
                    raise UsageError(
                        f"{name}'s {key} has {compiled[key][differs][0]} when compiled, but"
                        f" {python[differs][0]} as Python, after {t} random steps. {DIFFERENCES}"
                    )

    def _observations(self, rows: Array | slice) -> Arrays:
        steps, count = self.steps, len(self.env.possible_agents)
        movers = steps.movers[0, rows]
        if np.isnan(self.batch.states).any():  # compiled code would make some integer of it
            env, entry = np.argwhere(np.isnan(self.batch.states))[0]
            raise RunError(
                f"{type(self.env).__name__}'s state[{entry}] is NaN in environment {env}. Look for"
                " the root or logarithm of a negative number, or for infinities that cancel."
            )
        for mover in movers[(movers < 0) | (movers >= count)] if count else ():
            raise RunError(NO_SUCH_AGENT.format(mover, count))
        return self.read(steps.observations[0, rows], steps.masks[0, rows], movers)

    def _with_turn(self, step: Step, ids: Array) -> Step:
        turn = Turn.of(len(ids), len(self.env.possible_agents))
        turn.rewards[:], turn.endings[step.terminated] = self.steps.shares[0, ids], TERMINATED
        step.rewards, step.signals = turn.rewards.mean(axis=1), turn._asdict()
        return step

    def _arguments(self, ids: Array, only_resets: bool) -> tuple[Any, ...]:
        block = Block(ids, function=0, argument=0, time=EMPTY)
        return self.rules, self.batch, self.steps, block, self.scratch, only_resets, EMPTY

    def _scratch(self) -> Scratch:
        return Scratch.new(np.empty(self.spaces.actions.width, action_dtype(self.env.action_space)))

    def _compile(self) -> None:
        """Read the instance as it is now. Only new code, or a parameter's new type, compiles."""
        part, is_one = self.spaces.actions.parts[()], isinstance(self.env.action_space, Discrete)
        if isinstance(part, DiscreteActions):
            starts = np.resize(part.start, len(part.sizes))
            decoding = [(start, 1, -np.inf, np.inf) for start in starts]
        else:
            decoding = [*zip(part.centre, part.scale, part.low, part.high, strict=True)]
        limits = [layer._max_episode_steps for layer in time_limits(self.made)]
        limit = min(each or np.inf for each in (self.limit, self.env.max_episode_steps, *limits))
        self.rules = Rules(
            decoding=np.array(decoding, float),
            rounds_to_whole=part.dtype.kind != "f",
            rounds_to_float32=part.dtype == np.float32,
            part=0 if is_one else slice(None),
            limit=float(limit),
        )
        self.loop = compile_loop(self.env, *self._arguments(self.everyone, False))

    def _step(self, ids: Array, only_resets: bool) -> None:
        undo, arguments = self.undoing(), self._arguments(ids, only_resets)
        with self.watchdog:
            try:
                return self.loop(*arguments)
            except Exception as error:
                failure = error
        undo()  # numba's error has no line, so the same step is taken again as Python
        zeros: Any = "raise" if isinstance(failure, ZeroDivisionError) else "ignore"
        with naming_the_line(self.env), np.errstate(all="ignore", divide=zeros, invalid=zeros):
            play(self.env, *arguments)
        raise RunError(
            f"{type(self.env).__name__} raised {failure!r} when compiled, but not as Python. Look"
            " for a number that is too large for 64 bits, or for NaN as an index."
        )
