"""Read and write the measured results in `results/`.

Each file is a JSON object with one result on each line. Beside its figures, a result has:

    command      What was run.
    commit       The commit whose code made the figures. It ends in -dirty if that code had
                 uncommitted changes. A run that was resumed on other code names each commit.
    recorded_in  In the place of `commit`, where that is unknown: the commit that added the figures
                 to the repository. The code that made them is no newer than that.
"""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
MEASURED_CODE = ("src", "examples", "benchmarks/*.py")


def current_commit():
    """Return the checkout's commit. Call it before measuring, since work may go on meanwhile."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    is_dirty = git("status", "--porcelain", "--", *MEASURED_CODE)
    return git("rev-parse", "--short", "HEAD") + ("-dirty" if is_dirty else "")


def load(file, folder=None):
    """Return the results of `results/FILE.json` by name."""
    path = (folder or RESULTS) / f"{file}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(file, name, folder=None, *, command, commit, **figures):
    """Add or replace one result in `results/FILE.json`, with six digits to a number."""
    figures = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.6g}"))
    result = {"command": command, "commit": commit, **figures}
    _write((folder or RESULTS) / f"{file}.json", load(file, folder) | {name: result})


def forget(file, prefix):
    """Remove the results whose names begin with `prefix`."""
    kept = {name: result for name, result in load(file).items() if not name.startswith(prefix)}
    _write(RESULTS / f"{file}.json", kept)


def _write(path, results):
    lines = [f"{json.dumps(key)}: {json.dumps(result)}" for key, result in results.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
