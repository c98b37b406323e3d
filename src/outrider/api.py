"""The functions that train and play. Those that write a run out are in `outputs`."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym

from outrider.agent import Agent
from outrider.callbacks.base import Callback, Watcher, is_callback
from outrider.config.keys import SHORT_NAMES, setting_at
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.calibration import calibrated
from outrider.envs.finding import on_gymnasium
from outrider.envs.opening import choose_processes
from outrider.errors import RunError, UsageError
from outrider.evaluation.periodic import Recorders
from outrider.experiment.arguments import path_for, saved_at
from outrider.experiment.launch import launch
from outrider.experiment.plan import open_task
from outrider.experiment.request import Request
from outrider.experiment.resolve import resolve
from outrider.experiment.resources import refuse_too_large
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Console, describe_aids
from outrider.runs.directory import Run
from outrider.system.atomic import as_path, staged
from outrider.system.machine import usable_cpus
from outrider.system.seeds import Purpose, Seeds
from outrider.tools.check.inspection import LEVELS, TIMEOUT, Finding, inspect
from outrider.tools.dataset import record_dataset
from outrider.tools.sweep.file import SweepFile
from outrider.tools.sweep.trials import Trial
from outrider.tools.video import record_video, refuse_unknown_format
from outrider.types import Metrics, PathLike, Steppable, Values

Maker: TypeAlias = Callable[..., Any] | str | None  # a callable, or its reference
AnyCallback: TypeAlias = Callback | Callable[..., Callback] | Watcher | str
Callbacks: TypeAlias = AnyCallback | Sequence[AnyCallback] | None
Environment: TypeAlias = Maker | Steppable

RECORDERS = Recorders(record_video, record_dataset)


def train(
    env: Environment | Mapping[str, Any] = None,
    *,
    config: Config | PathLike | None = None,
    run_dir: PathLike | None = None,
    resume: str | None = None,
    callback: Callbacks = None,
    trust_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, and give its run. An interrupt saves it, and in a notebook also returns it.

    Args:
        env: An id, a reference such as `file.py:make`, or a callable that makes an environment.
            That may be a vector, and it may be the instance itself, which is left open.
            Or the whole section: `{"id": ..., "kwargs": ...}`.
        config: A `Config` or a TOML file, laid over the preset.
        run_dir: Where the run goes. The default is `runs/ENV-ALGO-TIME-seedN`.
        resume: "auto" continues `run_dir` if it has a checkpoint, and starts it otherwise.
        callback: A `Callback` or its class; a function of each update's metrics, whose False
            saves and stops; or a list of these.
        trust_code: Import code that a config file names, even if you have never named it.
        quiet: Print only warnings.
        **settings: Any section of `Config`, as in `ppo={"clip": 0.1}`, or a setting's short name,
            as in `total_steps=50_000`. `encoder`, `bonus` and `extra_loss` also take a class.
    """
    watchers = _take_callbacks(callback, settings)
    request = Request.of(settings if env is None else {"env": env, **settings}, config, trust_code)
    if not isinstance(resume, str | os.PathLike | None):
        raise UsageError('resume takes only "auto".')
    if resume not in (None, "auto"):
        raise UsageError(f"--resume takes only auto. To continue a run: outrider resume {resume}")
    if resume and run_dir is None:
        raise UsageError("--resume auto needs --run-dir, so that it finds the same run again.")
    if run_dir is not None:
        path_for("run_dir", run_dir)
    return launch(
        request, run_dir, "auto" if resume else "new", watchers, Console(quiet), RECORDERS
    )


train.__doc__ = f"{train.__doc__}\n    Keywords:\n" + "".join(
    f"        {name}: {setting_at(key).text}\n"
    for name, key in {"preset": "preset", "algo": "algo", **SHORT_NAMES}.items()
    if not name.startswith("callback")
)


def resume(
    run: PathLike,
    *,
    callback: Callbacks = None,
    trust_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Go on from the latest checkpoint; with a larger `total_steps`, extend a finished run.

    Args:
        run: A `Run`, or its directory.
        callback: As for `train`. Any `Callback` replaces the run's own.
        trust_code: As for `train`.
        quiet: As for `train`.
        **settings: These may change when to stop, the device, evaluation, checkpoints, speed,
            workers and tracking. A lambda or a local class is needed again: `env=lambda: MyEnv()`.
    """
    watchers = _take_callbacks(callback, settings)
    request, path = Request.of(settings, None, trust_code), saved_at("run", run)
    return launch(request, path, "resume", watchers, Console(quiet), RECORDERS)


def _take_callbacks(given: Callbacks, settings: dict[str, Any]) -> list[Any]:
    """Each `Callback` joins the settings, as part of the run. Gives the functions."""
    if given is None and (given := settings.pop("callbacks", None)) is None:
        return []
    listed = list(given) if isinstance(given, list | tuple) else [given]
    parts = [each for each in listed if is_callback(each) or isinstance(each, str)]
    watchers = [each for each in listed if not (is_callback(each) or isinstance(each, str))]
    for each in watchers:
        if not callable(each) or hasattr(each, "on_update") or hasattr(each, "on_step"):
            raise UsageError(
                "callback should be an outrider.Callback, a function of the metrics, or a list of"
                f" those, but got {getattr(each, '__name__', type(each).__name__)}."
            )
    if parts or not listed:
        settings["callback"] = parts
    return watchers


def load(
    run: PathLike,
    checkpoint: PathLike = "latest",
    *,
    device: str = "cpu",
    seed: int | None = None,
    encoder: Maker = None,
    trust_code: bool = False,
) -> Agent:
    """A saved agent. No environment code is imported.

    Args:
        run: A run, a checkpoint file, a published folder or hf://OWNER/NAME.
        checkpoint: "latest", "best", or a file.
        device: "cpu", "cuda", "mps" or "auto".
        seed: For the sampling in `predict`.
        encoder: The run's own encoder class, if it was one that cannot be imported.
        trust_code: Import code that the run names, even if you have never named it.
    """
    saved = SavedRun.open(run, checkpoint, trust_code, device=device, encoder=encoder)
    return saved.agent(seed)


def evaluate(
    run: PathLike | Agent,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    env: Environment = None,
    env_kwargs: dict[str, Any] | str | None = None,
    wrappers: Sequence[Maker] | None = None,
    backend: str | None = None,
    max_episode_steps: int | None = None,
    greedy: bool | None = None,
    checkpoint: PathLike = "latest",
    device: str = "auto",
    encoder: Maker = None,
    video: PathLike | None = None,
    render: bool = False,
    overlay: bool = False,
    force: bool = False,
    trust_code: bool = False,
) -> Metrics:
    """Score a saved agent on seeds that no training uses. What is left at None is the run's own.

    Gives `episodes`, `return_mean`, `return_std`, `length_mean`, `success_rate` where the task has
    one, and the means of the task's extras.

    Args:
        run: As for `load`, or an `Agent` with its weights as they are now.
        checkpoint: As for `load`.
        device: As for `load`.
        encoder: As for `load`.
        trust_code: As for `load`.
        episodes: How many to play.
        seed: Picks those episodes, and the sampling in them.
        env: Another task with the same spaces.
        env_kwargs: Laid over the run's own.
        wrappers: In place of the run's own.
        backend: "auto", "envpool" or "gymnasium".
        max_episode_steps: Cut episodes here.
        greedy: Take the most likely action rather than a sample.
        video: Also film one episode, into this .mp4 or .gif file.
        render: Also show that episode in a window.
        overlay: Draw the value and the bonus beside its frames.
        force: Replace an existing video.
    """
    if overlay and not (video or render):
        raise UsageError("--overlay draws on a film. Add --video FILE or --render.")
    if video:
        refuse_unknown_format(path_for("video", video))
    settings = {"episodes": episodes, "greedy": greedy, "seed": seed, "device": device}
    task: Values = {
        "env_kwargs": env_kwargs,
        "backend": backend,
        "max_episode_steps": max_episode_steps,
    }
    task["wrappers"] = wrappers
    saved = SavedRun.open(run, checkpoint, trust_code, env=env, encoder=encoder, **settings, **task)
    with saved.evaluator() as evaluator:
        if video or render:
            with staged(as_path(video), force) if video else nullcontext() as file:
                record_video(evaluator, file, render, saved.overlay() if overlay else None)
        count = min(saved.config.eval.episodes, saved.config.rollout.num_envs)
        return evaluator.score(choose_processes(evaluator.task, count, usable_cpus()))


def make_env(
    run: PathLike | Agent,
    env: Maker = None,
    *,
    env_kwargs: dict[str, Any] | str | None = None,
    wrappers: Sequence[Maker] | None = None,
    trust_code: bool = False,
) -> gym.Env[Any, Any]:
    """One Gymnasium environment of a run's task, with the preprocessing that its agent expects.

    Args:
        run: As for `evaluate`.
        trust_code: As for `evaluate`.
        env: Another task, or the run's own again if that was a lambda or a local class.
        env_kwargs: Laid over the run's own.
        wrappers: In place of the run's own.
    """
    given: Values = {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers}
    saved = SavedRun.open(run, "latest", trust_code, **given)
    with closing(open_task(saved.config, saved.code)) as found:
        task = on_gymnasium(found)
    stack = task.given_stack
    return gym.wrappers.FrameStackObservation(task.make(), stack) if stack > 1 else task.make()


def check(env: Environment, **settings: Any) -> list[Finding]:
    """Play an environment briefly, and give what would go wrong in training, the worst first.

    Args:
        env: As for `train`.
        **settings: Those of `train` that concern the environment, `seed` and `num_envs`.
    """
    request = Request.of({"env": env, **settings})
    for key in request.layers[-1].values:
        if not key.startswith(("env.", "run.seed", "rollout.num_envs")):
            raise UsageError(f"{key} has no effect on a check. Remove it.")
    layers = [Layer("the check", {"env.timeout": TIMEOUT}), *request.layers]
    try:
        task = calibrated(open_task(merge(layers), request.code, layers))
    except RunError as error:
        return [Finding("problem", str(error))]
    config = merge([Layer.from_preset(task.family.preset), *layers])
    seeds = Seeds(config.run.seed, Purpose.PROBE)
    spaces = Finding("ok", f"{task.spaces().describe()}, on {task.backend}.")
    with closing(task):
        findings = inspect(task, seeds, config.rollout.num_envs, config.bonus.name)
    try:
        refuse_too_large(resolve(config, task), task)
    except UsageError as error:  # no problem, since other settings may fit
        findings.append(Finding("warning", f"with the preset {task.family.preset}, {error}"))
    return sorted([*findings, spaces], key=lambda each: LEVELS.index(each.level))


def sweep(
    file: PathLike,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> list[Trial]:
    """Run seeds, a grid or a search, and give the trials, best first. Call it again to go on.

    Args:
        file: A TOML file of settings, with `seeds` and a `[grid]` or a `[search]`.
        out: The sweep's folder. The default is `runs/FILE`.
        jobs: Runs at a time. The default is one a CPU.
        ray: The address of a Ray cluster to run on.
        trust_code: As for `train`.
        quiet: As for `train`.
    """
    from outrider.tools.sweep.driver import Sweep, table

    flags = {key: value for key, value in {"jobs": jobs, "ray": ray}.items() if value is not None}
    read, console = SweepFile.read(path_for("file", file), flags, trust_code), Console(quiet)
    folder = path_for("out", out or Path("runs", read.path.stem))
    trials = Sweep(read, folder, console).run()
    console.say("\n".join(["", *table(trials, read.settings.metric)]))
    if read.aids:
        console.say(f"These scores come {describe_aids(sorted(read.aids))}.")
    if trials[0].status != "finished":
        if trials[-1].status == "waiting":  # it was interrupted
            return trials
        raise RunError(f"no trial finished. The first failed because {trials[0].reason}")
    best, trust = folder / "best.toml", " --trust-code" * trust_code
    console.say(f"The best settings are in {best}. Next:")
    console.say(f"  outrider report {shlex.quote(str(folder))}{trust}")
    console.say(f"  outrider train --config {shlex.quote(str(best))}{trust}")
    return trials
