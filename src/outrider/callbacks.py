"""Callbacks: a user's code that runs between updates, and whose changes are part of the run."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType
from typing import Any, TypeAlias

import numpy as np
import torch

from outrider.agent import Agent, Origin
from outrider.config.code import Code
from outrider.config.keys import values_of
from outrider.config.schema import Config
from outrider.envs.calls import EnvCall
from outrider.errors import RunError, UsageError, suggest
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.encoding import on_host, refuse_unsaveable
from outrider.settings import keywords
from outrider.system.generators import callers_globals, own_globals
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Learner, Trainer, TrainerState
from outrider.types import Metrics, State, Values

Watcher: TypeAlias = Callable[[Metrics], Any]  # only reads the metrics, so it is not saved


class Callback:
    """Code that acts between updates. Subclass it, and pass it or its class as `callback`.

    It runs in the run's own process, however many workers there are. The global random generators
    are seeded for each call, from the run's seed and step.
    """

    def on_start(self, training: "Training") -> None:
        """Called before the first reset, and at each resume, which skips its earlier changes."""

    def on_update(self, training: "Training") -> None:
        """Called after each update and any evaluation, before they are logged and saved."""

    def on_end(self, training: "Training") -> None:
        """Called after the last save, unless the run failed."""

    def state_dict(self) -> State:
        """Return what to save: numbers, text, arrays and tensors, in dicts and lists."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Restore what was saved. By default each entry becomes the attribute of its name."""
        vars(self).update(state)


def is_callback(given: object) -> bool:
    """Return whether this is a `Callback`, a subclass of it, or a `partial` of such a class."""
    return issubclass(_class_of(given), Callback)


def mentions_envs(given: object) -> bool:
    """Return whether a callback's methods name `envs`. Only then does it cost the run EnvPool."""
    members = [member for base in _class_of(given).__mro__ for member in vars(base).values()]
    codes = [member.__code__ for member in members if hasattr(member, "__code__")]
    for code in codes:  # the list grows by the functions and comprehensions within each
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return any("envs" in code.co_names for code in codes)


def _class_of(given: object) -> type:
    target = given.func if isinstance(given, partial) else given
    return target if isinstance(target, type) else type(target)


class Environments:
    """All the training environments, including those in subprocesses and on other workers.

    Names are looked up through wrappers. Evaluation's environments are not changed.
    """

    def __init__(self, call: Callable[[EnvCall], list[Any]]) -> None:
        self._call = call

    def get_attr(self, name: str) -> list[Any]:
        """Return each environment's attribute `name`."""
        return self._call(EnvCall("get", name))

    def set_attr(self, name: str, value: Any) -> None:
        """Set the existing attribute `name` of each environment to a copy of `value`, at once."""
        self._call(EnvCall("set", name, (value,)))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call each environment's method `name`, and return the results. A resume repeats it."""
        return self._call(EnvCall("call", name, args, kwargs))


class Training:
    """A run between two updates.

    Attributes:
        step: The steps taken so far, by all workers.
        total_steps: The run's budget.
        metrics: This update's row of metrics.jsonl. It is empty in `on_start`.
        envs: The environments, with `get_attr`, `set_attr` and `call`.
    """

    def __init__(self, controls: "Hooks", step: int, total_steps: int, metrics: Metrics) -> None:
        self._hooks, self.envs = controls, Environments(controls.call)
        self.step, self.total_steps, self.metrics = step, total_steps, dict(metrics)

    @property
    def agent(self) -> Agent:
        """The policy as it is now. Its `module` has the very weights that are being trained."""
        return self._hooks.agent(self.step)

    def log(self, name: str, value: Any) -> None:
        """Add the number `value` to this update's row, as custom/`name`."""
        try:
            self._hooks.row[f"custom/{name}"] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"log takes one number, but {name} is {value!r:.80}.") from None
        if self._hooks.current == "on_end":
            self._hooks.warn(
                f"custom/{name} is not logged: in on_end, the last row has been written."
            )

    def set(self, **settings: float) -> None:
        """Hold these `settings` from the next update on, in the place of their schedules.

        They are `learning_rate`, `ent_coef`, PPO's `clip`, and where a run has them
        `value_learning_rate` and `bonus_learning_rate`. Those two follow `learning_rate` in
        proportion until they are set themselves.
        """
        known = self._hooks.trainer.schedules
        for name, value in settings.items():
            if name not in known:
                raise UsageError(
                    f"a callback can set {', '.join(known)}, but not {name}.{suggest(name, known)}"
                )
            if not (hasattr(value, "__float__") and 0 <= float(value) < math.inf):
                raise UsageError(f"{name} cannot be {value!r:.80}. Give a number from 0 up.")
        values = {name: float(value) for name, value in settings.items()}
        self._hooks.change(json.dumps(values), partial(self._hooks.learner.hold, values))

    def stop(self) -> None:
        """Save the run and stop it, once the callbacks of this update have run."""
        self._hooks.has_stopped = True


class Hooks:
    """Calls a run's callbacks.

    Its `state_dict` is that of the last round of calls that completed, so a round that fails
    leaves no trace in a checkpoint, and a resume repeats it.
    """

    def __init__(
        self,
        callbacks: Sequence[Callback],
        config: Config,
        trainer: Trainer,
        learner: Learner,
        run: Path,
        code: Code,
        warn: Callable[[str], None],
    ) -> None:
        self.callbacks, self.config, self.warn = _by_name(callbacks), config, cache(warn)
        self.trainer, self.learner, self._path, self._code = trainer, learner, run.absolute(), code
        self.current, self.has_stopped = "", False  # the method that is being called
        self.row: Metrics = {}  # what is logged for the next row of metrics
        self._opening: State = {}  # each change that `on_start` has made, with its results
        self._saved: State = {"states": {}, "row": {}, "opening": {}}
        self._snapshot: Callable[[], None] = lambda: None
        self._agent: Agent | None = None
        self._weights: list[torch.Tensor] = []  # to notice an edit that reaches one worker only

    def on_start(self, step: int) -> None:
        """Start the callbacks. At a resume, their saved states hold during it and after it."""
        self._load_states()
        self._run("on_start", step, {})
        self._load_states()
        if self._saved["states"].keys() == self.callbacks.keys():
            self.row = dict(self._saved["row"])
        self._commit()

    def on_update(self, step: int, metrics: Metrics, snapshot: Callable[[], None]) -> Metrics:
        """Call the callbacks, and return what they logged.

        `snapshot` takes the checkpoint that a failure goes back to. That takes time, so it waits
        until they first change an environment or a setting, or raise.
        """
        self._snapshot = cache(snapshot)
        try:
            self._run("on_update", step, metrics)
            row, self.row = self.row, {}
            self._commit()
        except Exception:
            with suppress(RunError):  # a lost worker has no state to give
                self._snapshot()
            raise
        return row

    def on_end(self, step: int, metrics: Metrics) -> None:
        self._run("on_end", step, metrics)

    def state_dict(self) -> State:
        return self._saved

    def load_state_dict(self, state: State) -> None:
        states = {name: own for name, own in state["states"].items() if name in self.callbacks}
        self._saved = state | {"states": states}
        self.row, self._opening = dict(state["row"]), dict(state["opening"])
        for name in sorted(state["states"].keys() - states.keys()):
            self.warn(f"the run goes on without its callback {name}. What that changed stays.")

    def call(self, request: EnvCall) -> list[Any]:
        """Carry out a `get_attr`, `set_attr` or `call` in every environment."""
        if request.kind == "get":
            return self.learner.call(request)
        if self.config.scout.steps:
            raise UsageError(
                "--scout would undo what a callback does to training.envs. Leave one out."
            )
        if (text := request.text()) is None:
            self.warn(
                f"what a callback gives to {request.name} is not plain data, so it is not saved. A"
                " resume will not repeat it."
            )
        return list(self.change(text, partial(self.learner.call, request)))

    def change(self, text: str | None, apply: Callable[[], Any]) -> Any:
        """Apply the change that `text` describes, unless `on_start` made it before a resume."""
        if self.current == "on_update":
            with callers_globals():  # a checkpoint holds the run's generators, not the callbacks'
                self._snapshot()
        if self.current != "on_start" or text is None:
            return apply()
        if text in self._saved["opening"]:
            return keywords.read(self._saved["opening"][text])
        results = apply()
        try:
            self._opening[text] = keywords.as_text(results)
        except ValueError:
            self._opening[text] = json.dumps([None] * len(results))
        return results

    def agent(self, step: int) -> Agent:
        """Return an agent around the live network, the same one throughout a round."""
        if self._agent is None:
            network, spaces = self.trainer.network, self.trainer.collector.envs.spaces
            streams = {name: stream.state_dict() for name, stream in self.trainer.streams.items()}
            state = TrainerState(add_ons=self.trainer.add_ons.state_dict(), streams=streams)
            now = Checkpoint(step, self._settings, spaces, state, {})
            origin, seed = Origin(self._path, now, self._code), int(np.random.randint(2**31))
            greedy = self.config.eval.greedy
            self._agent = Agent(
                network, spaces, now.reward_unit, seed, origin, greedy, is_live=True
            )
            if not self.config.parallel.is_alone:
                self._weights = [weight.detach().clone() for weight in network.parameters()]
        return self._agent

    @cached_property
    def _settings(self) -> Values:
        return values_of(self.config)

    def _run(self, method: str, step: int, metrics: Metrics) -> None:
        if not self.callbacks:
            return
        self.current, self._agent, self._weights = method, None, []
        with own_globals(Seeds(self.config.run.seed, Purpose.CALLBACKS).integer(step)):
            for callback in self.callbacks.values():
                training = Training(self, step, self.config.run.total_steps, metrics | self.row)
                if getattr(callback, method)(training) is False:
                    self.has_stopped = True
        self.trainer.network.eval()
        pairs = [*zip(self.trainer.network.parameters(), self._weights, strict=False)]
        if not all(now.equal(before) for now, before in pairs):
            for now, before in pairs:
                now.detach().copy_(before)
            raise UsageError("a callback changed the weights of one worker only. Use --workers 1.")

    def _load_states(self) -> None:
        for name, state in self._saved["states"].items():
            self.callbacks[name].load_state_dict(on_host(state))

    def _commit(self) -> None:
        states = {name: _saveable(name, callback) for name, callback in self.callbacks.items()}
        self._saved = {"states": states, "row": dict(self.row), "opening": dict(self._opening)}


def _by_name(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Name the callbacks by their classes, so that a resume may add one or leave one out."""
    counts, named = Counter[str](), {}
    for callback in callbacks:
        counts[name := type(callback).__name__] += 1
        named[name if counts[name] == 1 else f"{name} {counts[name]}"] = callback
    return named


def _saveable(name: str, callback: Callback) -> State:
    state = callback.state_dict()
    try:
        refuse_unsaveable(state)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the state_dict of {name} cannot be saved: {error}. Use numbers, text, numeric arrays"
            " and tensors, in dicts and lists."
        ) from None
    return on_host(state)
