"""Trying an environment before training on it."""

from outrider.api.plan import open_task
from outrider.api.request import Request
from outrider.config.layers import Layer, merge
from outrider.core.errors import UsageError
from outrider.core.seeds import Seeds, Use
from outrider.envs.inspection import Finding, inspect


def check_env(request: Request) -> list[Finding]:
    for key in request.layers[-1].values:
        if not key.startswith(("env.", "run.seed")):
            raise UsageError(f"{key} has no effect on a check. Remove it.")
    config = merge(request.layers)
    task = open_task(config, request.code)
    spaces = Finding("ok", f"{task.spaces().describe()}, on {task.backend}.")
    preset = merge([Layer.from_preset(task.family.preset)])
    return [*inspect(task, Seeds(config.run.seed, Use.PROBE), preset.bonus.name), spaces]
