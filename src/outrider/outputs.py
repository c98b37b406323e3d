"""The functions that make something of a run: a report, a dataset, ONNX or a published agent."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from outrider.agent import Agent, origin_of
from outrider.api import Environment, Maker
from outrider.config.code import trust_flag
from outrider.config.sharing import WITHHELD, flags_to_give
from outrider.errors import UsageError
from outrider.experiment.arguments import output_file, output_folder, path_for, saved_at
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Console, describe_scores
from outrider.runs.datasets import dataset_folder, dataset_id
from outrider.runs.finding import find_runs
from outrider.system.atomic import staged
from outrider.tools.card import eval_command
from outrider.tools.dataset import record_dataset
from outrider.tools.publish import publish_runs
from outrider.types import Metrics, PathLike, Values

Runs: TypeAlias = PathLike | Agent | Sequence[PathLike | Agent]


def report(
    runs: Runs,
    *more: PathLike | Agent,
    out: PathLike | None = None,
    share_strings: bool = False,
    force: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Path:
    """Write one self-contained page about some runs, print what looks wrong, and give its path.

    Args:
        runs: A run, a folder of runs such as a sweep's, or a list of those. An `Agent` stands for
            its run.
        *more: Further runs.
        out: The .html file. The default is report.html in the first run.
        share_strings: Include your own strings and paths, such as those in `env_kwargs`. They may
            be private, so by default they are withheld.
        force: Replace an existing `out`.
        trust_code: Import code that a run names, to film it, even if you have never named it.
        quiet: Print only warnings.
    """
    from outrider.tools.report import write_report

    places = [_folder_of(run) for run in _listed(runs, more)]
    page = output_file(out or places[0] / "report.html", ".html", ".htm")
    # The default is only ever an older report.
    lines = write_report(find_runs(places), page, force or not out, trust_code, share_strings)
    Console(quiet).say("\n".join([*lines, f"Wrote {page}"]))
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
    """Write an agent as ONNX, with raw observations in and ready actions out. Gives its path.

    Args:
        run: As for `evaluate`.
        checkpoint: As for `evaluate`.
        encoder: As for `evaluate`.
        trust_code: As for `evaluate`.
        out: The .onnx file.
        greedy: Whether `action` is the most likely action, or a sample. By default the agent plays
            both ways, and is greedy if that scores no worse.
        force: Replace it if it exists.
        quiet: Do not print the names of the inputs and outputs.
    """
    from outrider.tools.export import write_onnx

    file = output_file(out, ".onnx")
    saved = SavedRun.open(run, checkpoint, trust_code, encoder=encoder, speed={"fast_paths": False})
    write_onnx(saved, file, force, greedy, Console(quiet))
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
    """Record an agent's episodes as a Minari dataset, and give their scores.

    Args:
        run: As for `evaluate`.
        episodes: As for `evaluate`.
        seed: As for `evaluate`.
        env: As for `evaluate`.
        env_kwargs: As for `evaluate`.
        wrappers: As for `evaluate`.
        max_episode_steps: As for `evaluate`.
        greedy: As for `evaluate`.
        checkpoint: As for `evaluate`.
        encoder: As for `evaluate`.
        trust_code: As for `evaluate`.
        out: The dataset's folder. Where Minari may list it, its name is given a version, as -v0.
        share_strings: As for `report`.
        force: Replace it if it exists.
        quiet: Print only warnings.
    """
    play: Values = {"episodes": episodes, "seed": seed, "greedy": greedy, "encoder": encoder}
    task: Values = {"env": env, "env_kwargs": env_kwargs, "max_episode_steps": max_episode_steps}
    folder, console = dataset_folder(output_folder(out)), Console(quiet)
    saved = SavedRun.open(run, checkpoint, trust_code, wrappers=wrappers, **play, **task)
    source = "agent" if isinstance(run, Agent) else Path(checkpoint).name
    if share_strings:
        source = f"{(saved.path if isinstance(run, Agent) else Path(run)).resolve().name}/{source}"
    elif not re.fullmatch(r"(agent|latest|previous|best|step-\d+)(\.safetensors)?", source):
        source = WITHHELD
    metadata: Values = {"checkpoint": source, "checkpoint_step": saved.checkpoint.step}
    metadata["share_strings"] = share_strings
    with staged(folder, force) as draft, saved.evaluator() as own, console.bar("Playing") as bar:
        scores = record_dataset(own, draft, dataset_id(folder), metadata, bar)
    console.say(
        f"Wrote {scores['episodes']} episodes to {folder}: {describe_scores(scores)}. Load them"
        f" with:\n  minari.MinariDataset({str(folder / 'data')!r})"
    )
    return scores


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
    """Write the best of some seeds, with its card, settings and a video. Gives `to`, for `load`.

    Args:
        runs: Seeds of one experiment, as for `report`. Or one `Agent`, as it is now.
        *more: Further seeds.
        to: A folder, or hf://OWNER/NAME.
        episodes: As for `evaluate`.
        greedy: As for `evaluate`.
        checkpoint: As for `evaluate`.
        encoder: As for `evaluate`.
        trust_code: As for `evaluate`.
        env: The run's own again, if its config cannot name it.
        wrappers: Likewise.
        private: Publish only to a private repository of the Hub.
        share_strings: As for `report`.
        force: Replace what is there.
        quiet: Print only warnings.
    """
    listed, console = _listed(runs, more), Console(quiet)
    agents = [each for each in listed if isinstance(each, Agent)]
    if agents and len(listed) > 1:
        raise UsageError("publish takes one agent, or several runs. Pass the agents' runs.")
    play: Values = {"episodes": episodes, "greedy": greedy, "encoder": encoder}
    place = to if isinstance(to, str) else str(path_for("to", to))

    def open_saved(path: Path) -> SavedRun:
        run = agents[0] if agents else path
        return SavedRun.open(run, checkpoint, trust_code, env=env, wrappers=wrappers, **play)

    found = find_runs([*map(_folder_of, listed)])
    config = publish_runs(found, open_saved, place, force, private, share_strings, console)
    trust = trust_flag(config, Path(place))
    if lacking := " ".join(flags_to_give(config).values()):
        console.say(
            f"Withheld, since they may be private: {lacking}. --share-strings includes them."
        )
    console.say(f"Published. Next:\n  {eval_command(config, place)}{trust}")
    return place


def _listed(runs: Runs, more: Sequence[PathLike | Agent]) -> list[Any]:
    if listed := [*(runs if isinstance(runs, list | tuple) else [runs]), *more]:
        return listed
    raise UsageError("the list of runs is empty. Give at least one.")


def _folder_of(run: PathLike | Agent) -> Path:
    if not isinstance(run, Agent):
        return saved_at("run", run)
    path = origin_of(run).path
    return path.parent.parent if path.is_file() else path  # RUN/checkpoints/FILE
