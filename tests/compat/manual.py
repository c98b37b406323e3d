"""The examples, and the commands and Python of a manual, as steps to run with today's code."""

import re
import runpy
import shlex
import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from compat import budgets, using

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps(tree):
    """Names and functions, to run in order in one folder. A string says why one cannot run."""
    shutil.copytree(tree / "examples", "examples")
    for file in sorted(Path("examples").glob("*.py")):
        yield str(file), partial(run_python, partial(runpy.run_path, str(file), None, "__main__"))
    for page in pages(tree):
        yield from steps_of(page)


def pages(tree):
    return [tree / "README.md", *sorted(tree.glob("docs/*.md"))]


def steps_of(page, cut=True):
    """A block whose first line is a file's name, as a comment, is saved under it."""
    for language, text in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.(py|toml))\n", text):
            yield f"{page.name}: {named[1]}", partial(Path(named[1]).write_text, text)
        elif language == "python":
            program = partial(exec, compile(text, page.name, "exec"), {"__name__": "__main__"})
            yield f"{page.name}: {text.splitlines()[-1]}", partial(run_python, program, cut)
        elif language == "toml" and re.search(r"^\[(grid|search)\]", text, re.MULTILINE):
            yield f"{page.name}: the sweep file", partial(run_sweep, text, f"{page.stem}.toml", cut)
        elif "#SBATCH" in text:
            yield f"{page.name}: the batch script", "it needs Slurm"
        else:
            for line in re.findall(r"^outrider .*", text.replace("\\\n", ""), re.MULTILINE):
                words = shlex.split(line, comments=True)
                yield f"{page.name}: {' '.join(words)}", partial(run_command, words[1:], cut)


def run_python(program, cut=True):
    with budgets.cut_in_python() if cut else nullcontext():
        program()


def run_sweep(text, file, cut):
    Path(file).write_text(text)
    run_command(["sweep", file], cut)


def run_command(words, cut):
    words, out = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    if cut and words[0] == "sweep":
        budgets.cut_sweep(Path(words[1]))
    printed = using.command(*(budgets.cut_command(words) if cut else words))
    if out:
        Path(out).write_text(printed)
