"""Run with a release's code: writes what a user of it would have, and what it gave them.

runs/NAME/half is a run that was stopped midway, and runs/NAME/whole one that was not.
"""

import gzip
import json
import shutil
import sys
from pathlib import Path

import outrider
from compat import cases, own, surface, using
from compat.releases import assert_imported_from


def write_run(name, settings):
    folder, half = Path("runs", name), settings["total_steps"] // 2
    whole = outrider.train(run_dir=folder / "whole", quiet=True, **settings)
    if name in cases.UNREPEATABLE:  # its workers could finish before a callback stopped them
        stop = {"total_steps": half}
    else:
        stop = {"callback": lambda metrics: metrics["step"] < half}
    run = outrider.train(run_dir=folder / "half", quiet=True, **settings | stop)
    observations = using.observe(run, **cases.SINGLE.get(name, {}))
    expected = {
        "total_steps": settings["total_steps"],
        "logs": using.logs(whole),
        "observations": observations,
        "decisions": using.decide(run, observations),
        "scores": outrider.evaluate(run, episodes=2),
    }
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
    if name in cases.DATASETS:
        using.collect(run.dir, folder / "dataset-v0")


def write_sweeps():
    for name, (text, _) in cases.SWEEPS.items():
        using.sweep(text, Path("sweeps", name))


def store(version):
    shutil.copy(own.__file__, "own.py")
    for name, settings in cases.cases(Path.cwd(), version).items():
        write_run(name, settings)
    write_sweeps()
    using.command("publish", f"runs/{cases.PUBLISHED}/half", "--to", "published", "--episodes", 2)


def fixtures(version):
    for name, settings in cases.frozen(version).items():
        write_run(name, settings)
        shutil.rmtree(Path("runs", name, "whole"))
        for spare in ("best", "previous"):
            Path("runs", name, "half", "checkpoints", f"{spare}.safetensors").unlink(True)
        shutil.rmtree(Path("runs", name, "half", "tensorboard"))
    write_sweeps()
    Path("surface.json").write_text(surface.to_json(surface.snapshot()))
    shutil.rmtree("state")


if __name__ == "__main__":
    assert_imported_from(Path(sys.argv[2]))
    {"store": store, "fixtures": fixtures}[sys.argv[1]](sys.argv[3])
