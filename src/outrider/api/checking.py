"""Trying an environment before training on it."""

from outrider.api.request import Request
from outrider.config.layers import merge
from outrider.core.errors import UsageError
from outrider.core.seeds import Seeds, Use
from outrider.envs.inspection import Finding, inspect
from outrider.envs.task import find_task


def check_env(request: Request) -> list[Finding]:
    for key in request.layers[-1].values:
        if not key.startswith(("env.", "run.seed")):
            raise UsageError(f"{key} has no effect on a check. Remove it.")
    config = merge(request.layers)
    task = find_task(config.env)
    spaces = Finding("ok", f"{task.spaces().describe()}, on {task.backend}.")
    return [*inspect(task, Seeds(config.run.seed, Use.PROBE)), spaces]
