"""Calling a run's callbacks, so that what they do is part of the run."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.agent import Agent, Origin
from outrider.callbacks.base import Callback
from outrider.callbacks.training import Training
from outrider.config.code import Code
from outrider.config.keys import values_of
from outrider.config.schema import Config
from outrider.envs.changes import Order
from outrider.errors import UsageError, suggest
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.encoding import on_host, refuse_unsaveable
from outrider.settings import keywords
from outrider.system.generators import callers_globals, own_globals
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Learner, Trainer, TrainerState
from outrider.types import Metrics, State, Values


class Hooks:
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
        self.config, self.trainer, self.learner, self.warn = config, trainer, learner, cache(warn)
        self.callbacks, self._source = _by_name(callbacks), (run.absolute(), code)
        self.has_stopped = False
        # As they were after the last whole round, so that one which fails leaves no trace.
        self._states: dict[str, State] = {}
        self._row: Metrics = {}  # what is logged for the next row
        self._opening: State = {}  # each change that `on_start` has made, with its answers
        self._made_before: State = {}  # those that it need not make again
        self._hook, self._step = "", 0
        self._logged: Metrics = {}  # in this round
        self._before_change: Callable[[], None] = lambda: None
        self._agent: Agent | None = None
        self._weights: list[torch.Tensor] = []

    def on_start(self, step: int) -> None:
        """At a resume, the saved states hold both during it and after it."""
        row, self._made_before = dict(self._row), dict(self._opening)
        is_resumed = self._states.keys() == self.callbacks.keys()
        self._load()
        self._run("on_start", step, {})
        self._load()
        self._row = row if is_resumed else self._row
        self._keep_states()

    def on_update(self, step: int, metrics: Metrics, before_change: Callable[[], None]) -> Metrics:
        """Gives what they logged. `before_change` is told before environments or settings are."""
        self._before_change = before_change
        row = self._run("on_update", step, metrics)
        self._keep_states()
        self._row, self._before_change = {}, lambda: None
        return row

    def on_end(self, step: int, metrics: Metrics) -> None:
        self._run("on_end", step, metrics)

    def state_dict(self) -> State:
        return {"states": self._states, "row": self._row, "opening": self._opening}

    def load_state_dict(self, state: State) -> None:
        self._row, self._opening = state["row"], state["opening"]
        self._states = {k: v for k, v in state["states"].items() if k in self.callbacks}
        for name in sorted(state["states"].keys() - self.callbacks.keys()):
            self.warn(f"the run goes on without its callback {name}. What that changed stays.")

    # What `Training` asks for.

    def ask(self, order: Order) -> list[Any]:
        if order.kind == "get":
            return self.learner.ask(order)
        if self.config.scout.steps:
            raise UsageError(
                "--scout would undo what a callback does to training.envs. Leave one out."
            )
        if (text := order.text()) is None:
            self.warn(
                f"what a callback gives to {order.name} is not plain data, so it is not saved. A"
                " resume will not repeat it."
            )
        return list(self._change(text, lambda: self.learner.ask(order)))

    def hold(self, settings: dict[str, Any]) -> None:
        known = self.trainer.schedules
        for name, value in settings.items():
            if name not in known:
                raise UsageError(
                    f"a callback can set {', '.join(known)}, but not {name}.{suggest(name, known)}"
                )
            if not (hasattr(value, "__float__") and 0 <= float(value) < math.inf):
                raise UsageError(f"{name} cannot be {value!r:.80}. Give a number from 0 up.")
        values = {name: float(value) for name, value in settings.items()}
        self._change(json.dumps(values), lambda: self.learner.hold(values))

    def log(self, key: str, value: float) -> None:
        if self._hook == "on_end":
            self.warn(f"{key} is not logged: in on_end, the last row has been written.")
        self._logged[key] = value

    def stop(self) -> None:
        self.has_stopped = True

    def agent(self) -> Agent:
        if self._agent is None:
            network, spaces = self.trainer.network, self.trainer.collector.envs.spaces
            state = TrainerState(add_ons=self.trainer.add_ons.state_dict())
            state["streams"] = {name: e.state_dict() for name, e in self.trainer.streams.items()}
            now = Checkpoint(self._step, self._settings, spaces, state, {})
            origin = Origin(self._source[0], now, self._source[1])
            seed = int(np.random.randint(2**31))
            self._agent = Agent(network, spaces, now.reward_unit, seed, origin)
            if not self.config.parallel.is_alone:
                self._weights = [each.detach().clone() for each in network.parameters()]
        return self._agent

    @cached_property
    def _settings(self) -> Values:
        return values_of(self.config)

    def _run(self, hook: str, step: int, metrics: Metrics) -> Metrics:
        self._hook, self._agent, self._weights, self._logged = hook, None, [], dict(self._row)
        self._step = step
        if not self.callbacks:
            return {}
        with own_globals(Seeds(self.config.run.seed, Purpose.CALLBACKS).integer(step)):
            for callback in self.callbacks.values():
                training = Training(self, step, self.config.run.total_steps, metrics | self._logged)
                is_going_on = getattr(callback, hook)(training) is not False
                self.has_stopped |= not is_going_on
        self.trainer.network.eval()
        self._refuse_changed_weights()
        if hook == "on_start":
            self._row = self._logged
        return self._logged

    def _change(self, text: str | None, make: Callable[[], Any]) -> Any:
        if self._hook != "on_start" or text is None:
            with callers_globals():  # the run's own, which a checkpoint holds
                self._before_change()
            return make()
        if text in self._made_before:
            return keywords.read(self._made_before[text])
        answers = make()
        try:
            self._opening[text] = keywords.as_text(answers)
        except ValueError:
            self._opening[text] = json.dumps([None] * len(answers))
        return answers

    def _refuse_changed_weights(self) -> None:
        pairs = [*zip(self.trainer.network.parameters(), self._weights, strict=False)]
        if not all(now.equal(before) for now, before in pairs):
            for now, before in pairs:
                now.detach().copy_(before)
            raise UsageError("a callback changed the weights of one worker only. Use --workers 1.")

    def _load(self) -> None:
        for name, state in self._states.items():
            self.callbacks[name].load_state_dict(on_host(state))

    def _keep_states(self) -> None:
        self._states = {name: _saveable(name, each) for name, each in self.callbacks.items()}


def _by_name(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """By class, so that a resume may add one or leave one out."""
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
