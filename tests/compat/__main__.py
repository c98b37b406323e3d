"""Check today's code against every release: its stored files, its examples and its manual."""

import argparse
import hashlib
import io
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

from compat import budgets, cases, manual, releases, stored
from compat.releases import FIXTURES, HERE, ROOT


def parse():
    parser = argparse.ArgumentParser(prog="python -m compat", description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, metavar="DIR", help="keep what the releases write, for a rerun")
    add("--only", default="", metavar="TEXT", help="run the checks whose names hold this")
    add("--freeze", action="store_true", help="only write the fixtures that are missing")
    return parser.parse_args()


def written_by(version, commit, tree, cache):
    """The folder of what a release wrote. It cannot move, since some runs name files in it."""
    recipe = [(HERE / f"{name}.py").read_bytes() for name in ("cases", "own", "using", "writing")]
    recipe += [(ROOT / "constraints.txt").read_bytes()]
    store = cache / f"{commit[:7]}-{hashlib.sha256(b''.join(recipe)).hexdigest()[:8]}"
    if not (store / "complete").exists():
        shutil.rmtree(store, ignore_errors=True)
        print(f"Writing runs with {commit[:7]}.", flush=True)
        releases.write_with(tree, version, "store", store)
        (store / "complete").touch()
    return store


def stored_checks(store, version):
    for name in cases.cases(store, version):
        # The releases convolved these with oneDNN, which rounds the last digit otherwise.
        run = stored.StoredRun(store / "runs" / name, version, 1e-6 * (name == "atari"))
        checks = [run.is_refused_to_a_stranger] if name in cases.NAMING_CODE else []
        checks += [run.loads, run.makes_its_environment, run.evaluates]
        checks += [run.resumes, run.reports]
        checks += [run.is_refused_anew if name == "sloppy" else run.repeats]
        checks += [run.collects] if name in cases.DATASETS else []
        yield from ((f"{name} {check.__name__.replace('_', ' ')}", check) for check in checks)
        if name == cases.PUBLISHED:
            yield f"{name} opens as published", partial(run.opens_as_published, store / "published")
    for name in cases.SWEEPS:
        folder = store / "sweeps" / name
        yield f"{name} sweep grows", partial(stored.sweep_grows, folder)
        yield f"{name} sweep repeats its best", partial(stored.sweep_repeats_its_best, folder)


def verdict(name, check):
    """Run a check, and print a line. Its own output is shown only if it fails."""
    if isinstance(check, str):
        print(f"skipped        {name}: {check}", flush=True)
        return "skipped"
    start, output, result = time.monotonic(), io.StringIO(), "ok"
    try:
        with redirect_stdout(output), redirect_stderr(output):
            check()
    except (Exception, SystemExit):
        result = "FAILED"
        print(output.getvalue()[-2000:], traceback.format_exc(), sep="", file=sys.stderr)
    print(f"{result:7}{time.monotonic() - start:5.1f} s {name}", flush=True)
    return result


def check_release(version, commit, scratch, options):
    tree = scratch / "release"
    releases.unpack(commit, tree)
    store = written_by(version, commit, tree, options.cache or scratch)
    os.environ["XDG_STATE_HOME"] = str(shutil.copytree(store / "state", scratch / "state"))
    for name, check in stored_checks(store, version):
        if options.only in name:
            with tempfile.TemporaryDirectory(dir=scratch) as folder, chdir(folder):
                yield verdict(f"{version} {name}", check)
    print(budgets.STATEMENT)
    with chdir(tempfile.mkdtemp(dir=scratch)):
        for name, check in manual.steps(tree):
            if options.only in f"manual {name}":
                yield verdict(f"{version} manual {name}", check)


def freeze(version, commit, scratch):
    """Add the fixtures that this release lacks. Those that it has never change."""
    releases.unpack(commit, scratch / "release")
    releases.write_with(scratch / "release", version, "fixtures", new := scratch / "fixtures")
    for path in [*new.glob("runs/*"), *new.glob("sweeps/*"), new / "surface.json"]:
        if not (target := FIXTURES / version / path.relative_to(new)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            print("Wrote", shutil.move(path, target))


def main():
    options, results = parse(), Counter()
    options.cache = options.cache and options.cache.resolve()
    releases.assert_imported_from(ROOT)
    os.environ.update(PYTHONPATH=releases.python_path(ROOT), OMP_NUM_THREADS="1")
    for version, commit in releases.releases().items():
        with tempfile.TemporaryDirectory() as scratch:
            if options.freeze:
                freeze(version, commit, Path(scratch).resolve())
            else:
                results.update(check_release(version, commit, Path(scratch).resolve(), options))
    if options.freeze:
        return 0
    print(f"{results['ok']} ok, {results['FAILED']} failed, {results['skipped']} skipped.")
    return int(results["FAILED"] > 0 or results["ok"] == 0)


if __name__ == "__main__":
    sys.exit(main())
