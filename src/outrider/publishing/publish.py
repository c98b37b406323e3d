"""An agent with its card, settings and video, as a folder or on the Hub."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from outrider.config.code import code_key
from outrider.config.keys import defaults_with, keys_with, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.experiment.arguments import output_folder
from outrider.experiment.saved import SavedRun
from outrider.publishing.card import model_card
from outrider.runs import hub
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_scores
from outrider.runs.directory import RunDirectory
from outrider.runs.finding import experiment_of
from outrider.settings.traits import Trait
from outrider.system.atomic import as_path, staged
from outrider.system.references import UNNAMED, split_call

VIDEO, MAX_FRAMES = "replay.mp4", 3000
PATHS = ("run.init_from", "imitation.demonstrations")


def publish_runs(
    runs: Sequence[RunDirectory],
    open_saved: Callable[[Path], SavedRun],
    to: str,
    force: bool,
    private: bool,
    console: Console,
) -> Config:
    """Gives the settings as they were published."""
    first = experiment_of(runs[0])
    for run in runs[1:]:
        other = experiment_of(run)
        if keys := sorted(key for key in first | other if first.get(key) != other.get(key)):
            raise UsageError(
                f"{runs[0].path} and {run.path} differ in {keys[0]}. Name seeds of one experiment."
            )
    if repository := hub.repository_of(to):
        hub.refuse_unfit(repository, force, private)
        with tempfile.TemporaryDirectory() as folder:
            config = _write(runs, open_saved, Path(folder), f"hf://{repository}", console)
            hub.upload(Path(folder), repository, force, private)
        return config
    if private:
        raise UsageError("--private is for the Hub. Remove it, or use --to hf://OWNER/NAME.")
    if RunDirectory(output_folder(to)).checkpoints.exists():
        raise UsageError(f"{to} holds a run. Publish to another folder.")
    with staged(as_path(to), force) as draft:
        draft.mkdir()
        return _write(runs, open_saved, draft, as_path(to).resolve().name, console)


def _write(
    runs: Sequence[RunDirectory],
    open_saved: Callable[[Path], SavedRun],
    folder: Path,
    place: str,
    console: Console,
) -> Config:
    results = []
    for run in runs:
        saved = open_saved(run.path)
        if saved.checkpoint.settings["run.seed"] != Layer.from_file(run.config).values["run.seed"]:
            raise UsageError(f"that checkpoint is not of {run.path}. Use latest or best.")
        about = {"seed": saved.config.run.seed, "steps": saved.checkpoint.step}
        with saved.evaluator() as evaluator:
            results.append(about | evaluator.score())
        console.say(f"{run.path}: {describe_scores(results[-1])}.")
    chosen = max(results, key=lambda each: each["return_mean"] - each["return_std"])
    run = runs[results.index(chosen)]
    saved, video = open_saved(run.path), VIDEO
    try:
        with saved.evaluator() as evaluator, staged(folder / VIDEO) as file:
            evaluator.film(file, max_frames=MAX_FRAMES)
    except Exception as error:  # the agent is worth having, whatever its environment does
        console.warn(f"no video: {error}")
        video = ""
    agent, directory = _for_others(saved), RunDirectory(folder)
    config = merge([Layer.from_checkpoint(agent.settings)])
    directory.published.write_bytes(agent.encode())
    local = {*keys_with(Trait.HARDWARE), *keys_with(Trait.LOCAL)}
    text = to_toml(config, only=Layer.from_file(run.config).values.keys() - local)
    directory.config.write_text(text, "utf-8")
    (folder / "README.md").write_text(model_card(config, results, chosen, place, video), "utf-8")
    return config


def _for_others(saved: SavedRun) -> Checkpoint:
    """Without what only a resume needs, the user's folders, fast paths or W&B account."""
    own, used = saved.checkpoint, values_of(saved.config)
    config = {key: value for key, value in own.settings.items() if not key.startswith("wandb.")}
    if config["env.id"] != used["env.id"] and not config["env.id"].startswith(UNNAMED):
        raise UsageError(f"the agent was trained on {config['env.id']}. Leave --env out.")
    for key in config:
        if code_key(key) or key in (*PATHS, "eval.greedy", "eval.episodes"):
            config[key] = _without_folders(used[key])
    return own.for_others(config | defaults_with(Trait.HARDWARE))


def _without_folders(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_without_folders, value)]
    if not isinstance(value, str):
        return value
    path, call = split_call(value)
    return Path(path).name + call if Path(path).is_absolute() else value
