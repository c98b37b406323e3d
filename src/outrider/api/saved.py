"""Using a saved agent."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym

from outrider.agent import Agent
from outrider.api.plan import open_task, read_saved, refuse_other_spaces
from outrider.api.request import PathLike, Request, as_path
from outrider.build.evaluator import Evaluator
from outrider.build.network import build_network
from outrider.build.resolve import choose_device
from outrider.build.resources import torch_fitted_to
from outrider.build.rewards import build_bonus
from outrider.config.code import UNNAMED, Code
from outrider.config.keys import replace
from outrider.config.layers import Layer, merge
from outrider.config.settings import Config
from outrider.core.errors import UsageError
from outrider.core.machine import usable_cpus
from outrider.core.seeds import Seeds, Use
from outrider.core.spaces import Spaces
from outrider.core.types import Metrics, State
from outrider.envs.opening import choose_processes
from outrider.envs.task import on_gymnasium
from outrider.evaluation.video import refuse_unknown_format
from outrider.nets.actor_critic import ActorCritic
from outrider.rewards.bonus import Bonus
from outrider.runs import hub
from outrider.runs.atomic import staged
from outrider.runs.checkpoint import fitting_checkpoint
from outrider.runs.view import View


def load(
    run: PathLike,
    checkpoint: PathLike = "latest",
    *,
    device: str = "cpu",
    seed: int | None = None,
    encoder: Callable[..., Any] | str | None = None,
    trust_code: bool = False,
) -> Agent:
    """The agent of a run, a checkpoint file, a published folder or hf://OWNER/NAME.

    No environment code is imported.

    Args:
        checkpoint: "latest", "best", or a file.
        seed: For the sampling in `predict`.
        encoder: The run's own encoder class, if it was one that cannot be imported.
    """
    saved = Saved.open(run, checkpoint, trust_code, device=device, encoder=encoder)
    return Agent(saved.network(), saved.spaces, saved.reward_unit, seed)


def evaluate(
    run: PathLike,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    env: Callable[..., Any] | str | None = None,
    env_kwargs: dict[str, Any] | str | None = None,
    backend: str | None = None,
    max_episode_steps: int | None = None,
    greedy: bool | None = None,
    checkpoint: PathLike = "latest",
    device: str = "auto",
    encoder: Callable[..., Any] | str | None = None,
    video: PathLike | None = None,
    render: bool = False,
    overlay: bool = False,
    force: bool = False,
    trust_code: bool = False,
) -> Metrics:
    """Score a saved agent on seeds that no training uses, on its own task or on `env`.

    Gives `episodes`, `return_mean`, `return_std`, `length_mean`, `success_rate` where the task has
    one, and the means of the task's extras. `episodes` and `greedy` default to the run's `eval`
    settings, and `env_kwargs` are laid over its own.

    Args:
        video: Also film one episode, into this .mp4 or .gif file. `force` replaces an old one.
        render: Also show that episode in a window.
        overlay: Draw the value and the bonus beside its frames.
    """
    if overlay and not (video or render):
        raise UsageError("--overlay draws on a film. Add --video FILE or --render.")
    if video:
        refuse_unknown_format(as_path(video))
    settings = {"eval.episodes": episodes, "eval.greedy": greedy, "seed": seed, "device": device}
    task = {"env_kwargs": env_kwargs, "backend": backend, "max_episode_steps": max_episode_steps}
    saved = Saved.open(run, checkpoint, trust_code, env=env, encoder=encoder, **settings, **task)
    with saved.evaluator() as evaluator:
        if video or render:
            with ExitStack() as stack:
                file = stack.enter_context(staged(as_path(video), force)) if video else None
                evaluator.film(
                    file, render, (saved.reward_unit, saved.bonus()) if overlay else None
                )
        count = min(saved.config.eval.episodes, saved.config.rollout.num_envs)
        return evaluator.score(choose_processes(evaluator.task, count, usable_cpus()))


def make_env(
    run: PathLike, env: Callable[..., Any] | str | None = None, *, trust_code: bool = False
) -> gym.Env[Any, Any]:
    """One Gymnasium environment of a run's task, with the preprocessing that its agent expects."""
    saved = Saved.open(run, "latest", trust_code, env=env, device="cpu")
    task = on_gymnasium(open_task(saved.config, saved.code))
    stack = task.family.frame_stack
    return gym.wrappers.FrameStackObservation(task.make(), stack) if stack > 1 else task.make()


@dataclass
class Saved:
    """A checkpoint, with its config fitted to this machine."""

    state: State
    config: Config
    code: Code

    @classmethod
    def open(cls, run: PathLike, checkpoint: PathLike, trust_code: bool, **settings: Any) -> Self:
        """The settings that are not None are laid over the saved ones."""
        request = Request.of({k: v for k, v in settings.items() if v is not None}, None, trust_code)
        repository = hub.repository_of(run)
        path = hub.download(repository) if repository else as_path(run)
        request.recall_callables(path)
        state = read_saved(path, str(checkpoint), View())
        saved, asked = Layer.of(state["config"], "the checkpoint"), merge(request.layers)
        device, before = choose_device(asked.run.device), merge([saved])
        here: State = {"run.device": device, "env.processes": "auto"}
        here["run.threads"] = min(before.run.threads or 1, usable_cpus())
        if "env.id" in request.layers[-1].values:
            was = before.env.id or ""
            if asked.env.id != was and not was.startswith(UNNAMED):  # those belong to the old task
                here |= {"env.backend": "auto", "env.kwargs": {}, "env.max_episode_steps": "none"}
        elif asked.env.kwargs:
            here["env.backend"] = "auto"
        config = merge([saved, Layer("this machine", here), *request.layers])
        kwargs = {**here.get("env.kwargs", before.env.kwargs), **config.env.kwargs}
        return cls(
            state, replace(config, {"run.device": device, "env.kwargs": kwargs}), request.code
        )

    @property
    def spaces(self) -> Spaces:
        return Spaces.from_state(self.state["spaces"])

    @property
    def reward_unit(self) -> float:
        return float(self.state["trainer"]["streams"]["reward"]["unit"])

    @property
    def steps(self) -> int:
        return int(self.state["step"])

    def network(self) -> ActorCritic:
        with torch_fitted_to(self.config):
            network = build_network(self.config, self.spaces, self.code)
        with fitting_checkpoint():
            network.load_state_dict(self.state["trainer"]["network"])
        return network

    def bonus(self) -> Bonus | None:
        with torch_fitted_to(self.config):
            bonus = build_bonus(self.config, self.spaces, self.code)
        own = {k: v for k, v in self.state["trainer"]["add_ons"].items() if k.startswith("bonus.")}
        if bonus is not None:
            with fitting_checkpoint():
                bonus.load_state_dict({k.removeprefix("bonus."): v for k, v in own.items()})
        return bonus

    @contextmanager
    def evaluator(self) -> Iterator[Evaluator]:
        task = open_task(self.config, self.code)
        refuse_other_spaces(self.spaces, task)
        with torch_fitted_to(self.config):
            yield Evaluator(
                self.network(), task, self.config, Seeds(self.config.run.seed, Use.TEST)
            )
