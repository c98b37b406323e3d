"""Using a saved agent."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from outrider.agent import Agent
from outrider.api.plan import open_task, read_saved, refuse_other_spaces
from outrider.api.request import PathLike, Request, as_path
from outrider.build.evaluator import evaluate_network
from outrider.build.network import build_network
from outrider.build.resolve import choose_device
from outrider.build.resources import torch_fitted_to
from outrider.config.code import UNNAMED, Code
from outrider.config.keys import replace
from outrider.config.layers import Layer, merge
from outrider.config.settings import Config
from outrider.core.machine import usable_cpus
from outrider.core.seeds import Seeds, Use
from outrider.core.spaces import Spaces
from outrider.core.types import Metrics, State
from outrider.envs.opening import choose_processes
from outrider.nets.actor_critic import ActorCritic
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
    """The agent of a run, or of a checkpoint file. No environment code is imported.

    Args:
        checkpoint: "latest", "best", or a file.
        seed: For the sampling in `predict`.
        encoder: The run's own encoder class, if it was one that cannot be imported.
    """
    state, config, code = _open(run, checkpoint, trust_code, device=device, encoder=encoder)
    with torch_fitted_to(config):
        network = _network(state, config, code)
    unit = state["trainer"]["streams"]["reward"]["unit"]
    return Agent(network, Spaces.from_state(state["spaces"]), unit, seed)


def evaluate(
    run: PathLike,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    env: Callable[..., Any] | str | None = None,
    env_kwargs: dict[str, Any] | str | None = None,
    backend: str | None = None,
    max_episode_steps: int | None = None,
    greedy: bool = False,
    checkpoint: PathLike = "latest",
    device: str = "auto",
    encoder: Callable[..., Any] | str | None = None,
    trust_code: bool = False,
) -> Metrics:
    """Score a saved agent on seeds that no training uses, on its own task or on `env`.

    Gives `episodes`, `return_mean`, `return_std`, `length_mean`, `success_rate` where the task has
    one, and the means of the task's extras. `episodes` defaults to the run's `eval.episodes`.
    """
    settings: dict[str, Any] = {
        "eval.episodes": episodes,
        "eval.greedy": greedy,
        "seed": seed,
        "device": device,
    }
    settings |= {
        "env_kwargs": env_kwargs,
        "backend": backend,
        "max_episode_steps": max_episode_steps,
    }
    state, config, code = _open(run, checkpoint, trust_code, env=env, encoder=encoder, **settings)
    task = open_task(config, code)
    refuse_other_spaces(Spaces.from_state(state["spaces"]), task)
    processes = choose_processes(
        task, min(config.eval.episodes, config.rollout.num_envs), usable_cpus()
    )
    with torch_fitted_to(config):
        network, seeds = _network(state, config, code), Seeds(config.run.seed, Use.TEST)
        return evaluate_network(network, task, config, seeds, processes)


def make_env(
    run: PathLike, env: Callable[..., Any] | str | None = None, *, trust_code: bool = False
) -> gym.Env[Any, Any]:
    """One Gymnasium environment of a run's task, with the preprocessing that its agent expects."""
    _, config, code = _open(run, "latest", trust_code, env=env, backend="gymnasium", device="cpu")
    task = open_task(config, code)
    stack = task.family.frame_stack
    return gym.wrappers.FrameStackObservation(task.make(), stack) if stack > 1 else task.make()


def _open(
    run: PathLike, checkpoint: PathLike, trust_code: bool, **settings: Any
) -> tuple[State, Config, Code]:
    """A checkpoint, and its config with the settings that are not None laid over it."""
    request = Request.of({k: v for k, v in settings.items() if v is not None}, None, trust_code)
    request.recall_callables(as_path(run))
    state = read_saved(as_path(run), str(checkpoint), View())
    saved, asked = Layer.of(state["config"], "the checkpoint"), merge(request.layers)
    here: dict[str, Any] = {"run.device": choose_device(asked.run.device), "env.processes": "auto"}
    here["run.threads"] = min(merge([saved]).run.threads or 1, usable_cpus())
    if "env.id" in request.layers[-1].values:
        was = merge([saved]).env.id or ""
        if asked.env.id != was and not was.startswith(UNNAMED):  # those belong to the old task
            here |= {"env.backend": "auto", "env.kwargs": {}, "env.max_episode_steps": "none"}
    elif asked.env.kwargs:
        here["env.backend"] = "auto"
    layers = [saved, Layer("this machine", here), *request.layers]
    return state, replace(merge(layers), {"run.device": here["run.device"]}), request.code


def _network(state: State, config: Config, code: Code) -> ActorCritic:
    network = build_network(config, Spaces.from_state(state["spaces"]), code)
    with fitting_checkpoint():
        network.load_state_dict(state["trainer"]["network"])
    return network
