"""An agent with its card, settings and video, as a folder or on the Hub."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from outrider.bonuses import BONUSES
from outrider.config.code import code_key, trust_flag
from outrider.config.keys import defaults_with, keys_with, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.config.schema import Config
from outrider.config.sharing import flags_to_give, shareable
from outrider.errors import UsageError
from outrider.experiment.arguments import output_folder
from outrider.experiment.saved import SavedRun
from outrider.runs import hub
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_scores
from outrider.runs.directory import RunDirectory
from outrider.runs.finding import experiment_of, find_runs
from outrider.settings.traits import Trait
from outrider.system.atomic import as_path, staged
from outrider.system.references import UNNAMED, without_folder
from outrider.tools.card import eval_command, model_card
from outrider.tools.video import record_video

VIDEO, MAX_FRAMES = "replay.mp4", 3000


def publish_runs(
    places: Sequence[Path],
    open_saved: Callable[[Path], SavedRun],
    to: str,
    force: bool,
    private: bool,
    share_strings: bool,
    console: Console,
) -> None:
    """Publish the best of the runs in `places`, which must be seeds of one experiment."""
    runs = find_runs(places)
    first = experiment_of(runs[0])
    for run in runs[1:]:
        other = experiment_of(run)
        if keys := sorted(key for key in first | other if first.get(key) != other.get(key)):
            raise UsageError(
                f"{runs[0].path} and {run.path} differ in {keys[0]}. Name seeds of one experiment."
            )
    write = partial(_write, runs, open_saved, share_strings, console)
    if repository := hub.repository_of(to):
        hub.refuse_unfit(repository, force, private)
        with tempfile.TemporaryDirectory() as folder:
            config = write(Path(folder), f"hf://{repository}")
            hub.upload(Path(folder), repository, force, private)
    elif private:
        raise UsageError("--private is for the Hub. Remove it, or use --to hf://OWNER/NAME.")
    elif RunDirectory(output_folder(to)).checkpoints.exists():
        raise UsageError(f"{to} holds a run. Publish to another folder.")
    else:
        with staged(as_path(to), force) as draft:
            draft.mkdir()
            config = write(draft, as_path(to).resolve().name)
    if flags := " ".join(flags_to_give(config).values()):
        console.say(f"Withheld, since they may be private: {flags}. --share-strings includes them.")
    console.say(f"Published. Next:\n  {eval_command(config, to)}{trust_flag(config, Path(to))}")


def _write(
    runs: Sequence[RunDirectory],
    open_saved: Callable[[Path], SavedRun],
    share_strings: bool,
    console: Console,
    folder: Path,
    place: str,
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
            record_video(evaluator, file, max_frames=MAX_FRAMES)
    except Exception as error:  # the agent is worth having, whatever its environment does
        console.warn(f"no video: {error}")
        video = ""
    agent, directory = _for_others(saved, share_strings), RunDirectory(folder)
    config = merge([Layer.from_checkpoint(agent.settings)])
    directory.published.write_bytes(agent.encode())
    local = {*keys_with(Trait.HARDWARE), *keys_with(Trait.LOCAL)}
    text = to_toml(config, only=Layer.from_file(run.config).values.keys() - local)
    directory.config.write_text(text, "utf-8")
    (folder / "README.md").write_text(model_card(config, results, chosen, place, video), "utf-8")
    return config


def _for_others(saved: SavedRun, share_strings: bool) -> Checkpoint:
    """Return the agent without what only a resume needs, or what is this user's or machine's."""
    own, used = saved.checkpoint, values_of(saved.config)
    settings = {key: value for key, value in own.settings.items() if not key.startswith("wandb.")}
    was = settings["env.id"]
    if was != used["env.id"] and not was.startswith(UNNAMED):
        raise UsageError(f"the agent was trained on {was}. Leave --env out.")
    for key in settings:
        if code_key(key):  # others have the same files in other folders
            value = used[key]
            is_list = isinstance(value, tuple)
            settings[key] = [*map(without_folder, value)] if is_list else without_folder(value)
    settings |= {key: used[key] for key in ("eval.greedy", "eval.episodes")}
    agent = own.for_others(settings | defaults_with(Trait.HARDWARE))
    if share_strings:
        return agent
    if _holds_text([*agent.trainer["network"].values()]):
        raise UsageError(
            "the encoder's state holds text, and the agent cannot load without it. Leave that out"
            " of get_extra_state, or publish it with --share-strings."
        )
    # A user's bonus or loss may have saved anything, and an agent acts without them.
    add_ons = agent.trainer["add_ons"].items() if saved.config.bonus.name in BONUSES else ()
    trainer = agent.trainer | {"add_ons": {k: v for k, v in add_ons if k.startswith("bonus.")}}
    return replace(agent, settings=shareable(agent.settings), trainer=trainer)


def _holds_text(state: Any) -> bool:
    if isinstance(state, Mapping):
        return any(not k.isidentifier() or _holds_text(v) for k, v in state.items())
    return any(map(_holds_text, state)) if isinstance(state, list) else isinstance(state, str)
