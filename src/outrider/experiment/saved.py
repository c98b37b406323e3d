"""Using a saved agent."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from outrider.agent import Agent, Origin, origin_of
from outrider.config.code import Code
from outrider.config.keys import defaults_with, replace
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.config.sharing import laid_over
from outrider.errors import UsageError, fitting_checkpoint
from outrider.evaluation.evaluator import Evaluator
from outrider.experiment.arguments import saved_at
from outrider.experiment.build import build_bonus, build_evaluation_engine, build_network
from outrider.experiment.machine import Machine
from outrider.experiment.request import Request
from outrider.experiment.resolve import choose_speed
from outrider.experiment.resources import torch_fitted_to
from outrider.experiment.tasks import open_task, played_by
from outrider.explore.bonuses.base import Bonus
from outrider.learn.engine import Engine, TorchEngine
from outrider.nets.actor_critic import ActorCritic
from outrider.runs import hub
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.traits import Trait
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.references import UNNAMED, Instance, is_given_again
from outrider.system.seeds import Purpose, Seeds
from outrider.types import PathLike, Values


@dataclass
class SavedRun:
    """A checkpoint, with its config fitted to this machine."""

    checkpoint: Checkpoint
    config: Config
    code: Code
    path: Path

    @classmethod
    def open(
        cls, run: PathLike | Agent, checkpoint: PathLike, trust_code: bool, **settings: Any
    ) -> Self:
        """The settings that are not None are laid over the saved ones."""
        given = {"device": "cpu"} | {k: v for k, v in settings.items() if v is not None}
        given["eval"] = {key: given.pop(key) for key in ("episodes", "greedy") if key in given}
        request = Request.of(given, None, trust_code)
        path, own = _read(run, checkpoint, request)
        saved, asked = Layer.from_checkpoint(own.settings), merge(request.layers)
        machine = Machine.here()
        before = merge([saved])
        device = machine.device(asked.run.device, before.run.device)
        here: Values = {"run.device": device, "env.processes": "auto"}
        here["run.threads"] = min(before.run.threads or 1, machine.cpus)
        if device != before.run.device:
            here |= defaults_with(Trait.HARDWARE)
        if "env.id" in request.layers[-1].values:
            was = before.env.id or ""
            is_own = is_given_again(asked.env.id or "", was) or was.startswith(UNNAMED)
            if not is_own:  # these belong to the old task
                here |= {"env.backend": "auto", "env.kwargs": {}, "env.max_episode_steps": "none"}
        elif asked.env.kwargs or asked.env.wrappers:
            here["env.backend"] = "auto"
        config = merge([saved, Layer("this machine", here), *request.layers])
        kwargs = laid_over(here.get("env.kwargs", before.env.kwargs), config.env.kwargs)
        # An agent acts without what was withheld of these, so only making its task is refused.
        request.code.task = {"env.kwargs": kwargs, "env.wrappers": config.env.wrappers}
        config = replace(config, {"run.device": device, "env.kwargs": kwargs})
        return cls(own, choose_speed(config, own.spaces), request.code, path.absolute())

    def agent(self, seed: int | None) -> Agent:
        slim = self.checkpoint.for_others(self.checkpoint.settings)
        origin = Origin(self.path, slim, self.code.only("encoder"))
        greedy = self.config.eval.greedy
        return Agent(self.network(), slim.spaces, slim.reward_unit, seed, origin, greedy)

    def network(self, engine: Engine | None = None) -> ActorCritic:
        """Return the trained network. By default it has only plain layers, so it can be traced."""
        engine = engine or TorchEngine(resolved(self.config.speed.slice_size))
        with torch_fitted_to(self.config):
            network = build_network(self.config, self.checkpoint.spaces, self.code, engine)
        with fitting_checkpoint():
            network.load_state_dict(self.checkpoint.trainer["network"])
        return network

    def overlay(self) -> tuple[float, Bonus | None]:
        """Return what a video draws beside its frames: the unit of values, and any bonus."""
        with torch_fitted_to(self.config):
            bonus = build_bonus(self.config, self.checkpoint.spaces, self.code, self._engine())
        add_ons = self.checkpoint.trainer["add_ons"].items()
        own = {k.removeprefix("bonus."): v for k, v in add_ons if k.startswith("bonus.")}
        if bonus is None or (bonus.state_dict() and not own):  # `publish` withheld its state
            return self.checkpoint.reward_unit, None
        with fitting_checkpoint():
            bonus.load_state_dict(own)
        return self.checkpoint.reward_unit, bonus

    @contextmanager
    def evaluator(self, opponent: "SavedRun | None" = None) -> Iterator[Evaluator]:
        with closing(open_task(self.config, self.code)) as task:
            task = played_by(self.checkpoint.spaces, task)
            seeds = Seeds(self.config.run.seed, Purpose.TEST)
            with torch_fitted_to(self.config):
                engine = self._engine()
                rival = opponent._as_opponent(self.checkpoint.spaces) if opponent else None
                network = self.network(engine)
                yield Evaluator(network, task, self.config, seeds, engine, opponent=rival)

    def _as_opponent(self, spaces: Spaces) -> ActorCritic:
        own = self.checkpoint.spaces
        if (own.fields, own.action) != (spaces.fields, spaces.action):
            raise UsageError(
                f"the opponent {self.path} has other spaces: {own.describe()} against"
                f" {spaces.describe()}. Choose a run of the same game."
            )
        return self.network()

    def _engine(self) -> Engine:
        """Return an engine in torch, since a few episodes would not repay compiling kernels."""
        in_torch = replace(self.config, {"speed.kernels": False})
        return build_evaluation_engine(in_torch, self.checkpoint.spaces)


def _read(run: PathLike | Agent, checkpoint: PathLike, request: Request) -> tuple[Path, Checkpoint]:
    """Also gives the request the code that the run was given."""
    if isinstance(run, Agent):
        if checkpoint != "latest":
            raise UsageError("an agent has its own weights. Give checkpoint to outrider.load.")
        path, own, code = origin_of(run)
        request.recall_callables(path, more=code.given)
        if (
            isinstance(busy := code.given.get("env"), Instance)
            and request.code.given.get("env") is busy
        ):
            del request.code.given["env"]  # a callback must not play in training's own
        request.code.trust_all |= code.trust_all
        request.code.allowed |= code.allowed
        return path, own
    path = saved_at("run", run)
    if repository := hub.repository_of(run):
        path = hub.download(repository)
    if isinstance(checkpoint, str | os.PathLike):
        saved_at("checkpoint", checkpoint)
    request.recall_callables(path)
    return path, RunDirectory(path).read_checkpoint(str(checkpoint), Console().warn)
