"""The public functions. Each command of `outrider` is made from one's signature and docstring.

They import torch only once they are called, so `--help` and a mistyped setting answer at once.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

import gymnasium as gym

from outrider.config.keys import SHORT_NAMES, setting_at
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.experiment.arguments import output_file, output_folder, path_for, saved_at
from outrider.experiment.request import Request
from outrider.runs.console import Console
from outrider.system.atomic import staged
from outrider.types import Metrics, PathLike, Steppable, Values

if TYPE_CHECKING:
    from outrider.agent import Agent
    from outrider.callbacks import Callback, Watcher
    from outrider.experiment.saved import SavedRun
    from outrider.runs.directory import Run
    from outrider.tools.check import Finding
    from outrider.tools.sweep.trials import Trial

    AnyCallback: TypeAlias = Callback | Callable[..., Callback] | Watcher | str
    Callbacks: TypeAlias = AnyCallback | Sequence[AnyCallback] | None
    Runs: TypeAlias = PathLike | Agent | Sequence[PathLike | Agent]

Maker: TypeAlias = Callable[..., Any] | str | None  # a callable, or its reference
Environment: TypeAlias = Maker | Steppable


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
    """Train an agent.

    Returns its run. An interrupt saves the run, and in a notebook also returns it.

    Args:
        env: A Gymnasium or EnvPool id, `module:Id`, `package.module:make` or `file.py:make`.
            In Python, also a callable that makes an environment or a vector environment; the
            instance itself, which is left open; or the section `{"id": ..., "kwargs": ...}`.
        config: A TOML file, whose settings override the preset's. In Python, also a `Config`.
        run_dir: The run's folder. The default is `runs/ENV-ALGO-TIME-seedN`.
        resume: "auto" continues the run in that folder if it has a checkpoint, or else starts it.
        callback: A `Callback` or its class; a function of each update's metrics, which returns
            False to save and stop; or a list of these.
        trust_code: Import code that a file or a run names, even if you have never typed its name.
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
    folder = None if run_dir is None else path_for("run_dir", run_dir)
    return _launch(request, folder, "auto" if resume else "new", watchers, quiet)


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
    """Continue from the latest checkpoint. With more total steps, extend a finished run.

    `trust_code` and `quiet` are as for `train`.

    Args:
        run: A run's folder. In Python, also a `Run`.
        callback: As for `train`. Any `Callback` replaces the run's own.
        **settings: These may change when to stop, the device, evaluation, checkpoints, speed,
            workers and tracking. A lambda or a local class is needed again: `env=lambda: MyEnv()`.
    """
    watchers = _take_callbacks(callback, settings)
    request = Request.of(settings, None, trust_code)
    return _launch(request, saved_at("run", run), "resume", watchers, quiet)


def load(
    run: PathLike,
    checkpoint: PathLike = "latest",
    *,
    device: str = "cpu",
    seed: int | None = None,
    encoder: Maker = None,
    trust_code: bool = False,
) -> Agent:
    """Return a saved agent, without importing any environment code.

    `run`, `checkpoint`, `device` and `encoder` are as for `evaluate`, and `trust_code` as for
    `train`. `seed` seeds the actions that `predict` samples.
    """
    return _open(run, checkpoint, trust_code, device=device, encoder=encoder).agent(seed)


def import_agent(
    model: PathLike,
    env: Environment,
    run_dir: PathLike,
    *,
    env_kwargs: dict[str, Any] | str | None = None,
    wrappers: Sequence[Maker] | None = None,
    vec_normalize: PathLike | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> Path:
    """Turn a Stable-Baselines3 PPO or A2C agent into one of Outrider's, with the same actions.

    Returns its folder, for `load`, `evaluate`, `export` and `init_from`. `quiet` is as for `train`.

    Args:
        model: The .zip file. The pickles in it are not run.
        env: The environment that it learned, named as for `train`.
        run_dir: A new folder for the agent.
        env_kwargs: Keyword arguments for the environment.
        wrappers: The Gymnasium wrappers that it learned with, innermost first.
        vec_normalize: The file of its `VecNormalize`, if it had one.
        trust_code: Read that file, which is a pickle and so can run any code.
    """
    task = {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers}
    request = Request.of({key: value for key, value in task.items() if value is not None})
    from outrider.tools.importing import import_archive
    from outrider.tools.sb3_archive import Archive

    archive, folder = Archive.read(path_for("model", model)), output_folder(run_dir)
    statistics = None if vec_normalize is None else path_for("vec_normalize", vec_normalize)
    import_archive(
        archive, archive.normalizer(statistics, trust_code), request, folder, Console(quiet)
    )
    return folder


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
    opponent: PathLike | Agent | None = None,
    checkpoint: PathLike = "latest",
    device: str = "auto",
    encoder: Maker = None,
    video: PathLike | None = None,
    render: bool = False,
    overlay: bool = False,
    force: bool = False,
    trust_code: bool = False,
) -> Metrics:
    """Score a saved agent on seeds that no training uses.

    Returns `episodes`, `return_mean`, `return_std`, `length_mean`, `success_rate` if the task
    reports success, and the means of the task's extras. An argument that is None takes the run's
    own setting. `trust_code` is as for `train`.

    Args:
        run: A run's folder, a checkpoint file, a published folder or hf://OWNER/NAME. In Python,
            also an `Agent`, with its weights as they are now.
        episodes: How many episodes to play. The default is the run's `eval.episodes`.
        seed: Seeds those episodes, and the actions that are sampled in them.
        env: Another task with the same spaces, or the run's own if its config cannot name it.
        env_kwargs: Keyword arguments for the environment, which override the run's own.
        wrappers: Wrappers in place of the run's own, or "none".
        backend: "auto", "envpool" or "gymnasium".
        max_episode_steps: Truncate episodes at this length.
        greedy: Take the most likely action rather than a sample.
        opponent: In a competitive game, who plays the other sides: "random", which is the default,
            or a run or a checkpoint. The agent plays each side equally often, and the scores also
            have `win_rate`, `draw_rate` and `loss_rate`.
        checkpoint: "latest", "best", or a file.
        device: "auto", "cpu", "cuda" or "mps".
        encoder: The run's own encoder class, if its config cannot name it.
        video: Also record one episode, into this .mp4 or .gif file.
        render: Also show that episode in a window.
        overlay: Plot the value and the bonus beside its frames.
        force: Replace an existing output.
    """
    from outrider.envs.opening import choose_processes
    from outrider.system.machine import usable_cpus
    from outrider.tools.video import record_video, video_path

    if overlay and not (video or render):
        raise UsageError("--overlay draws on a video. Add --video FILE or --render.")
    path = video_path(video) if video else None
    play: Values = {"episodes": episodes, "greedy": greedy, "seed": seed, "device": device}
    task: Values = {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers, "backend": backend}
    task["max_episode_steps"] = max_episode_steps
    saved = _open(run, checkpoint, trust_code, encoder=encoder, **play, **task)
    if opponent is not None and not saved.config.agents.compete:
        raise UsageError("--opponent needs a run whose agents compete. Remove it.")
    rival = None
    if opponent is not None and opponent != "random":
        rival = _open(opponent, "latest", trust_code, device=device)
    with saved.evaluator(rival) as evaluator:
        if video or render:
            with staged(path, force) if path else nullcontext() as file:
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
    """Return one Gymnasium environment of a run's task, preprocessed as its agent expects.

    For a run with several agents it is the game itself. `run`, `env`, `env_kwargs`, `wrappers` and
    `trust_code` are as for `evaluate`.
    """
    from outrider.envs.finding import on_gymnasium
    from outrider.experiment.tasks import open_task

    saved = _open(run, "latest", trust_code, env=env, env_kwargs=env_kwargs, wrappers=wrappers)
    with closing(open_task(saved.config, saved.code)) as found:
        task = on_gymnasium(found)
    if task.agents:
        return cast(Any, task.make().unwrapped).game  # type: ignore[no-any-return]
    stack = task.given_stack
    return gym.wrappers.FrameStackObservation(task.make(), stack) if stack > 1 else task.make()


def check(env: Environment, **settings: Any) -> list[Finding]:
    """Play an environment briefly, to find what would go wrong in training.

    Returns the findings, the worst first. `env` is as for `train`. `settings` may be those of
    `train` that concern the environment, `seed` and `num_envs`.
    """
    request = Request.of({"env": env, **settings})
    from outrider.tools.check import check_environment

    return check_environment(request)


def sweep(
    file: PathLike,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> list[Trial]:
    """Train several seeds, a grid or a search. Run it again to continue.

    Returns the trials, the best first. `trust_code` and `quiet` are as for `train`.

    Args:
        file: A TOML file of settings, with `seeds` and a `[grid]` or a `[search]`.
        out: The sweep's folder. The default is `runs/FILE`.
        jobs: How many runs train at a time. The default is one for each CPU.
        ray: The address of a Ray cluster to run on.
    """
    from outrider.tools.sweep.file import SweepFile

    flags = {key: value for key, value in {"jobs": jobs, "ray": ray}.items() if value is not None}
    read = SweepFile.read(path_for("file", file), flags, trust_code)
    from outrider.tools.sweep.driver import Sweep

    return Sweep(read, path_for("out", out or Path("runs", read.path.stem)), Console(quiet)).run()


def report(
    runs: Runs,
    *more: PathLike | Agent,
    out: PathLike | None = None,
    share_strings: bool = False,
    force: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Path:
    """Write one self-contained page about some runs, and print what looks wrong.

    Returns the page's path. `force` is as for `evaluate`, and `trust_code` and `quiet` as for
    `train`.

    Args:
        runs: Runs, or folders of runs such as a sweep's. In Python, one of those or a list, where
            an `Agent` stands for its run.
        *more: Further runs.
        out: The .html file. The default is report.html in the first run.
        share_strings: Include your own strings and paths, such as the environment's arguments.
            They may be private, so by default they are withheld.
    """
    from outrider.tools.report import write_report

    places = [_folder_of(run) for run in _listed(runs, more)]
    page = output_file(out or places[0] / "report.html", ".html", ".htm")
    force = force or not out  # the default path can only hold an older report
    write_report(places, page, force, trust_code, share_strings, Console(quiet))
    return page


def export(
    run: PathLike | Agent,
    out: PathLike,
    *,
    greedy: bool | None = None,
    checkpoint: PathLike = "latest",
    encoder: Maker = None,
    force: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Path:
    """Write an agent as ONNX or C, which takes raw observations and gives actions ready to send.

    Returns the file's path. `run`, `checkpoint`, `encoder` and `force` are as for `evaluate`, and
    `trust_code` and `quiet` as for `train`.

    Args:
        out: The .onnx or .c file.
        greedy: Whether `action` is the most likely action, or a sample. By default the agent plays
            both ways, and is greedy if that scores no worse.
    """
    from outrider.tools.export import write_export

    file = output_file(out, ".onnx", ".c")
    saved = _open(run, checkpoint, trust_code, encoder=encoder, speed={"fast_paths": False})
    write_export(saved, file, force, greedy, Console(quiet))
    return file


def collect(
    run: PathLike | Agent,
    out: PathLike,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    env: Environment = None,
    env_kwargs: dict[str, Any] | str | None = None,
    wrappers: Sequence[Maker] | None = None,
    max_episode_steps: int | None = None,
    greedy: bool | None = None,
    checkpoint: PathLike = "latest",
    encoder: Maker = None,
    share_strings: bool = False,
    force: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Metrics:
    """Record an agent's episodes as a Minari dataset.

    Returns their scores. `run`, `episodes`, `seed`, `env`, `env_kwargs`, `wrappers`,
    `max_episode_steps`, `greedy`, `checkpoint`, `encoder` and `force` are as for `evaluate`,
    `share_strings` as for `report`, and `trust_code` and `quiet` as for `train`.

    Args:
        out: The dataset's folder. Where Minari may list it, its name gets a version, such as -v0.
    """
    from outrider.tools.dataset import write_dataset

    play: Values = {"episodes": episodes, "seed": seed, "greedy": greedy, "encoder": encoder}
    task: Values = {"env": env, "env_kwargs": env_kwargs, "max_episode_steps": max_episode_steps}
    folder = output_folder(out)
    saved = _open(run, checkpoint, trust_code, wrappers=wrappers, **play, **task)
    if saved.checkpoint.spaces.agents:
        raise UsageError(
            "a Minari dataset holds the episodes of one agent, and this run has several."
        )
    source = saved.path / "agent"
    if isinstance(run, str | os.PathLike):
        source = Path(run, Path(checkpoint).name)
    return write_dataset(saved, source, folder, force, share_strings, Console(quiet))


def publish(
    runs: Runs,
    *more: PathLike,
    to: PathLike,
    episodes: int | None = None,
    env: Environment = None,
    wrappers: Sequence[Maker] | None = None,
    greedy: bool | None = None,
    checkpoint: PathLike = "latest",
    encoder: Maker = None,
    private: bool = False,
    share_strings: bool = False,
    force: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> str:
    """Write the best of some seeds, with a model card, its settings and a video.

    Returns `to`, for `load`. `episodes`, `greedy`, `checkpoint`, `encoder` and `force` are as for
    `evaluate`, `share_strings` as for `report`, and `trust_code` and `quiet` as for `train`.

    Args:
        runs: Seeds of one experiment, or a folder of them. In Python, also one `Agent`.
        *more: Further seeds.
        to: A folder, or hf://OWNER/NAME.
        env: The run's own environment, if its config cannot name it.
        wrappers: The run's own wrappers, if its config cannot name them.
        private: Publish only to a private repository of the Hub.
    """
    from outrider.tools.publish import publish_runs

    listed = _listed(runs, more)
    places = [_folder_of(run) for run in listed]
    agent = next((run for run in listed if not isinstance(run, str | os.PathLike)), None)
    if agent and len(listed) > 1:
        raise UsageError("publish takes one agent, or several runs. Pass the agents' runs.")
    play: Values = {"episodes": episodes, "greedy": greedy, "encoder": encoder}
    place = to if isinstance(to, str) else str(path_for("to", to))

    def open_saved(path: Path) -> SavedRun:
        return _open(agent or path, checkpoint, trust_code, env=env, wrappers=wrappers, **play)

    publish_runs(places, open_saved, place, force, private, share_strings, Console(quiet))
    return place


def _launch(
    request: Request,
    folder: Path | None,
    mode: Literal["new", "auto", "resume"],
    watchers: Sequence[Watcher],
    quiet: bool,
) -> Run:
    from outrider.experiment.launch import launch
    from outrider.tools.recorders import RECORDERS

    return launch(request, folder, mode, watchers, Console(quiet), RECORDERS)


def _open(run: PathLike | Agent, checkpoint: PathLike, trust_code: bool, **given: Any) -> SavedRun:
    from outrider.experiment.saved import SavedRun

    return SavedRun.open(run, checkpoint, trust_code, **given)


def _take_callbacks(given: Callbacks, settings: Values) -> list[Watcher]:
    """Put each `Callback` into the settings, as part of the run. Return the plain functions."""
    if given is None and (given := settings.pop("callbacks", None)) is None:
        return []
    from outrider.callbacks import is_callback

    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    callbacks, watchers = [], []
    for item in listed:
        if is_callback(item) or isinstance(item, str):
            callbacks.append(item)
        elif callable(item) and not (hasattr(item, "on_update") or hasattr(item, "on_step")):
            watchers.append(item)
        else:
            raise UsageError(
                "callback should be an outrider.Callback, a function of the metrics, or a list of"
                f" those, but got {getattr(item, '__name__', type(item).__name__)}."
            )
    if callbacks or not listed:
        settings["callback"] = callbacks
    return watchers


def _listed(runs: Runs, more: Sequence[PathLike | Agent]) -> list[Any]:
    if listed := [*(runs if isinstance(runs, list | tuple) else [runs]), *more]:
        return listed
    raise UsageError("the list of runs is empty. Give at least one.")


def _folder_of(run: PathLike | Agent) -> Path:
    from outrider.agent import Agent, origin_of

    if not isinstance(run, Agent):
        return saved_at("run", run)
    path = origin_of(run).path
    return path.parent.parent if path.is_file() else path  # RUN/checkpoints/FILE
