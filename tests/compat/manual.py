"""A release's examples, and the commands and Python of its manual, run with today's code."""

import re
import runpy
import shlex
import shutil
from functools import partial
from pathlib import Path

from compat import budgets, using

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps(tree):
    """Names and functions, to run in order in one folder. A string says why one cannot run."""
    shutil.copytree(tree / "examples", "examples")
    for file in sorted(Path("examples").glob("*.py")):
        yield str(file), partial(run_python, partial(runpy.run_path, str(file), None, "__main__"))
    for page in [tree / "README.md", *sorted(tree.glob("docs/*.md"))]:
        for language, text in BLOCK.findall(page.read_text()):
            if language == "python":
                program = partial(exec, compile(text, page.name, "exec"), {"__name__": "__main__"})
                yield f"{page.name}: {text.splitlines()[-1]}", partial(run_python, program)
            elif language == "toml" and re.search(r"^\[(grid|search)\]", text, re.MULTILINE):
                yield f"{page.name}: the sweep file", partial(run_sweep, text, f"{page.stem}.toml")
            elif "#SBATCH" in text:
                yield f"{page.name}: the batch script", "it needs Slurm"
            else:
                for line in re.findall(r"^outrider .*", text.replace("\\\n", ""), re.MULTILINE):
                    words = shlex.split(line, comments=True)
                    yield f"{page.name}: {' '.join(words)}", partial(run_command, words[1:])


def run_python(program):
    with budgets.cut_in_python():
        program()


def run_sweep(text, file):
    Path(file).write_text(text)
    run_command(["sweep", file])


def run_command(words):
    words, out = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    if words[0] == "sweep":
        budgets.cut_sweep(Path(words[1]))
    printed = using.command(*budgets.cut_command(words))
    if out:
        Path(out).write_text(printed)
