"""Finding runs, and telling which are seeds of one experiment."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from outrider.config.code import code_key, entries, identities_in
from outrider.config.keys import defaults_with, has, replace, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import unmet_needs
from outrider.errors import UsageError
from outrider.runs.directory import RunDirectory
from outrider.settings.traits import Trait
from outrider.system.atomic import as_path
from outrider.system.references import UNNAMED, digest, split_call
from outrider.types import PathLike, Values

MAX_DEPTH = 3
ANONYMOUS = (f"{UNNAMED}<lambda>", f"{UNNAMED}partial")  # these names say nothing of the code


def find_runs(places: Sequence[PathLike]) -> list[RunDirectory]:
    """Return the runs in `places`, which are runs or folders of runs, such as a sweep's."""
    found: dict[Path, RunDirectory] = {}
    for path in map(as_path, places):
        if not path.is_dir():
            raise UsageError(f"there is no run at {path}. Check the path.")
        if not (runs := [*_runs_in(path, MAX_DEPTH)]):
            raise UsageError(f"{path} holds no run. Name a run's folder, or a folder of runs.")
        found |= {run.path.resolve(): run for run in runs}
    return list(found.values())


def experiment_of(run: RunDirectory) -> Values:
    """Return the settings that seeds of one experiment share. Unnamed code ends in #IDENTITY."""
    config = merge([Layer.from_file(run.config)])  # a setting that the file lacks had its default
    unused = unmet_needs(replace(config, defaults_with(Trait.INCIDENTAL)))  # alike for every seed
    settings = values_of(config).items()
    shared = {k: value for k, value in settings if k not in unused and not has(k, Trait.INCIDENTAL)}
    for key, value in shared.items():
        if name := code_key(key):
            found = [_identified(run, *entry) for entry in entries(name, value).items()]
            shared[key] = tuple(found) if isinstance(value, tuple) else found[0]
    return shared


def _identified(run: RunDirectory, entry: str, reference: str) -> str:
    if not reference.startswith(UNNAMED):
        return reference
    code, call = split_call(reference)
    unknown = digest(str(run.path.resolve())) if code in ANONYMOUS else "unknown"
    return f"{code}#{identities_in(run.path).get(entry, unknown)[:16]}{call}"


def _runs_in(path: Path, depth: int) -> Iterator[RunDirectory]:
    run = RunDirectory(path)
    if run.config.is_file() and (run.metrics.exists() or run.summary.exists()):
        yield run
    elif depth:
        for folder in sorted(filter(Path.is_dir, path.iterdir())):
            yield from _runs_in(folder, depth - 1)
