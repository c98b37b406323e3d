"""From a request to a resolved config and its task, for a new run or a resumed one."""

from dataclasses import dataclass
from pathlib import Path

from outrider.api.request import Request
from outrider.build.resolve import choose_device, lacking, resolve
from outrider.build.resources import refuse_too_large
from outrider.config.code import UNNAMED, Code, code_key, references_of
from outrider.config.keys import replace, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import refuse_ignored, to_toml, unmet_needs
from outrider.config.settings import Config
from outrider.core.errors import UsageError
from outrider.core.launcher import launched_place
from outrider.core.spaces import Spaces
from outrider.core.types import State
from outrider.envs.task import Task, find_task
from outrider.runs import checkpoint
from outrider.runs.directory import RunDirectory
from outrider.runs.view import View

# A resumed run may change these. Any other would make it a different experiment.
CHANGEABLE = (
    "run.total_steps",
    "run.device",
    "run.threads",
    "run.stop_at_",
    "run.time_limit",
    "env.processes",
    "env.timeout",
    "eval.",
    "checkpoint.",
    "speed.",
    "parallel.",
    "wandb.",
)
# What `--init-from` takes from its source, so that the weights fit.
INHERITED = (
    "network.",
    "policy.",
    "ppo.shared_network",
    "env.observation_keys",
    "env.image_layout",
)


@dataclass
class Plan:
    config: Config
    task: Task
    source: State | None = None  # the checkpoint that `init_from` names

    def to_toml(self) -> str:
        return to_toml(self.config, lacking(self.config, self.task))


def plan_new(request: Request, view: View) -> Plan:
    asked = merge(request.layers)
    if asked.preset:
        asked = merge([Layer.from_preset(asked.preset), *request.layers])
    task = open_task(asked, request.code)
    preset, source = Layer.from_preset(asked.preset or task.family.preset), None
    if asked.run.init_from:
        path = Path(asked.run.init_from)
        source = read_saved(path, "latest", view)
        request.recall_callables(path, only="network.encoder")
        inherited = {k: v for k, v in source["config"].items() if k.startswith(INHERITED)}
        del inherited["network.sequence_length"]
        preset = Layer(preset.source, preset.values | inherited)
    layers = [preset, *request.layers]
    plan = _finish(
        request.code, replace(merge(layers), {"preset": preset.values["preset"]}), task, layers
    )
    if source:
        refuse_other_spaces(Spaces.from_state(source["spaces"]), plan.task)
    plan.source = source
    return plan


def plan_resumed(request: Request, directory: RunDirectory, state: State) -> Plan:
    if "collector" not in state["trainer"]:
        raise UsageError(f"{directory.path} is a published agent. Train on with --init-from.")
    saved = Layer.of(state["config"], "the checkpoint")
    on_disk = [Layer.from_file(directory.config)] if directory.config.exists() else []
    layers = [saved, *on_disk, *request.layers]
    before, asked = values_of(merge([saved])), merge(layers)
    for key, value in values_of(asked).items():
        is_given_again = code_key(key) and str(before[key]).startswith(UNNAMED)
        if value == before[key] or key.startswith(CHANGEABLE) or is_given_again:
            continue
        has_shrunk = key.endswith(".minibatch_size") and before[key] == asked.rollout_size
        if value == "auto" or (has_shrunk and value > before[key]):  # chosen when the run began
            asked = replace(asked, {key: before[key]})
            layers = [saved, *(layer.without(key, asked.algo) for layer in layers[1:])]
        elif key not in unmet_needs(merge([saved])):
            source = next(e.source for e in reversed(layers) if key in e.for_algorithm(asked.algo))
            raise UsageError(
                f"{key} is {value!r} in {source}, but the run in {directory.path} has"
                f" {before[key]!r}. Leave it as it was, or start a new run with --init-from."
            )
    anew: State = {}  # what was chosen for other hardware
    if choose_device(asked.run.device) != before["run.device"]:
        anew = {f"speed.{k}": v for k, v in Config().speed.model_dump().items() if k != "bfloat16"}
    if place := launched_place():
        anew["parallel.workers"] = place.size
    if (place.size if place else asked.parallel.workers) != before["parallel.workers"]:
        anew["run.threads"] = "auto"
    own = {key for layer in request.layers for key in layer.values}
    asked = replace(asked, {key: value for key, value in anew.items() if key not in own})
    plan = _finish(request.code, asked, open_task(asked, request.code), layers)
    refuse_other_spaces(Spaces.from_state(state["spaces"]), plan.task)
    return plan


def open_task(config: Config, code: Code) -> Task:
    code.authorize("env.id", config.env.id)
    return find_task(config.env, code.given.get("env.id"))


def read_saved(run: Path, which: str | Path, view: View) -> State:
    """A checkpoint of the run at `run`, which may also be a checkpoint file itself."""
    if run.is_file():
        return checkpoint.read(run)
    return RunDirectory(run).read_checkpoint(which, view.warn)


def refuse_other_spaces(saved: Spaces, task: Task) -> None:
    found = task.spaces()
    if found.signature() != saved.signature():
        raise UsageError(
            f"{task.settings.id} has other spaces than the saved agent: {found.describe()} against"
            f" {saved.describe()}. Choose an environment with the same spaces."
        )


def _finish(code: Code, config: Config, task: Task, layers: list[Layer]) -> Plan:
    task = task.with_settings(config.env)
    config = resolve(config, task)
    refuse_ignored(config, layers, lacking(config, task))
    refuse_too_large(config, task)
    for key, reference in references_of(config).items():  # before any other rank hears of them
        code.authorize(key, reference)
    return Plan(config, task)
