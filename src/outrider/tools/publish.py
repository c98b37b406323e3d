"""Publishing an agent with its model card, settings and video, as a folder or on the Hub."""

import json
import re
import shlex
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from outrider.config.code import code_key, references_of, trust_flag
from outrider.config.keys import defaults_with, keys_with, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.config.schema import Config
from outrider.config.sharing import WITHHELD, flags_to_give, shareable
from outrider.envs.episodes import excess_cost
from outrider.errors import UsageError
from outrider.experiment.arguments import output_folder
from outrider.experiment.saved import SavedRun
from outrider.explore.bonuses import BONUSES
from outrider.runs import hub
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_aids, describe_scores
from outrider.runs.directory import RunDirectory
from outrider.runs.finding import experiment_of, find_runs
from outrider.settings.traits import Trait
from outrider.system.atomic import as_path, staged
from outrider.system.references import UNNAMED, without_folder
from outrider.tools.video import record_video
from outrider.types import State

VIDEO, MAX_FRAMES = "replay.mp4", 3000
TRUNCATED = (
    "**These returns are partial.** The task has no step limit of its own, and the episodes marked"
    " as truncated had not ended after {:,} steps.\n"
)
AIDED = "**These returns come {}.** Do not rank them with those of agents that had none.\n"
LACKING = (
    "Some arguments are not published, since they may be private. Where the commands below have"
    " `...`, give your own value.\n"
)
TO_PLAY = ("env.kwargs", "env.wrappers", "network.encoder")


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
                f"{runs[0].path} and {run.path} differ in {', '.join(keys[:3])}. Name seeds of one"
                " experiment."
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
    """Evaluate the runs, write the best one into `folder`, and return its published settings."""
    results = []
    for run in runs:
        saved = open_saved(run.path)
        if saved.checkpoint.settings["run.seed"] != Layer.from_file(run.config).values["run.seed"]:
            raise UsageError(f"that checkpoint is not of {run.path}. Use latest or best.")
        about = {"seed": saved.config.run.seed, "steps": saved.checkpoint.step}
        with saved.evaluator() as evaluator:
            results.append(about | evaluator.score())
        console.say(f"{run.path}: {describe_scores(results[-1])}.")
    limit = saved.config.env.cost_limit
    chosen = max(
        results, key=lambda r: (-excess_cost(r, limit), r["return_mean"] - r["return_std"])
    )
    run = runs[results.index(chosen)]
    saved, video = open_saved(run.path), VIDEO
    try:
        with saved.evaluator() as evaluator, staged(folder / VIDEO) as file:
            record_video(evaluator, file, max_frames=MAX_FRAMES)
    except Exception as error:  # publishing does not need a video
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


def model_card(
    config: Config, seeds: Sequence[State], chosen: State, place: str, video: str
) -> str:
    """Return the README. `seeds` has each run's seed, steps and scores; `place` is for `load`."""
    env, algo = config.env.id or "", config.algo.upper()
    bonus = "" if config.bonus.name == "none" else f" with the bonus {_code(config.bonus.name)}"
    score = f"{chosen['return_mean']:.2f} +/- {chosen['return_std']:.2f}"
    aids = describe_aids(config.aids)
    metric = f"mean_reward{_truncation_note(chosen)}" + (f", {aids}" if aids else "")
    result = {
        "task": {"type": "reinforcement-learning"},
        "dataset": {"name": env, "type": re.sub(r"[^\w.-]+", "-", env)},
        "metrics": [{"type": "mean_reward", "name": metric, "value": score}],
    }
    metadata = {  # JSON is YAML, and quotes any name safely
        "library_name": "outrider",
        "pipeline_tag": "reinforcement-learning",
        "tags": [env, config.algo, "deep-reinforcement-learning", "reinforcement-learning"],
        "model-index": [{"name": algo, "results": [result]}],
    }
    means = [seed["return_mean"] for seed in seeds]
    references = references_of(config).values()
    paths = [config.run.init_from, config.imitation.demonstrations]
    needs = [*references, *(path for path in paths if path not in (None, WITHHELD))]
    trust = " --trust-code" if references else ""
    lacking = flags_to_give(config)
    train = " ".join(["outrider train --config config.toml", *lacking.values()])
    again = [f"{train} --seed {seed['seed']}{trust}" for seed in seeds]
    encoder = ""
    if "network.encoder" in lacking:
        encoder = f", encoder={lacking['network.encoder'].partition(' ')[2]}"
    actions = "the most likely" if config.eval.greedy else "sampled"
    within = (
        "" if config.env.cost_limit is None else ", of those with the least cost over the limit"
    )
    is_truncated = any(seed.get("episodes_cut") for seed in seeds)
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
        "---\n",
        f"# {algo} on {_code(env)}\n",
        f"Trained with Outrider: {algo}{bonus}, for {chosen['steps']:,} steps.\n",
        *([f"[Watch an episode]({video})\n"] if video else []),
        "## Results\n",
        *([AIDED.format(aids)] if aids else []),
        "| Seed | Steps | Episodes | Return | Success |\n|---|---|---|---|---|",
        *(_row(seed, seed is chosen) for seed in seeds),
        f"\nOver {len(seeds)} seed{'s' if seeds[1:] else ''} the mean return is"
        f" {statistics.fmean(means):.2f} ± {statistics.pstdev(means):.2f}, with {actions} actions."
        " No training used the episodes' seeds."
        f" The published agent has the highest mean minus standard deviation{within}.\n",
        *([TRUNCATED.format(config.eval.max_episode_steps)] if is_truncated else []),
        "## Use it\n",
        *([LACKING] if lacking else []),
        _block(f"import outrider\n\nagent = outrider.load({place!r}{encoder})"),
        "or\n",
        _block(eval_command(config, place) + trust),
        "## Repeat it\n",
        ", and ".join(["With `config.toml` from this folder", *map(_code, needs)]) + ":\n",
        _block("\n".join(again)),
    ]
    return "\n".join(lines)


def eval_command(config: Config, place: str) -> str:
    """Return the command that plays a published agent, with `...` for each withheld value."""
    flags = [flag for key, flag in flags_to_give(config).items() if key in TO_PLAY]
    return " ".join(["outrider eval", shlex.quote(place), *flags])


def _row(result: State, is_chosen: bool) -> str:
    success = f"{result['success_rate']:.0%}" if "success_rate" in result else ""
    score = f"{result['return_mean']:.2f} ± {result['return_std']:.2f}{_truncation_note(result)}"
    seed = f"{result['seed']}{' (published)' if is_chosen else ''}"
    return f"| {seed} | {result['steps']:,} | {result['episodes']} | {score} | {success} |"


def _truncation_note(result: State) -> str:
    count = result.get("episodes_cut")
    return f" ({count} of {result['episodes']} episodes truncated)" if count else ""


def _code(text: str) -> str:
    """Return the text as a code span, in which Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(text: str) -> str:
    return "".join(f"    {line}".rstrip() + "\n" for line in text.splitlines())
