"""A run's draft: its preset, files and flags merged, with each `auto` still to be chosen.

Like `plan`, this module only computes. It opens no environment and prints nothing.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from outrider.config.code import code_key
from outrider.config.keys import defaults_with, has, replace, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import unmet_needs
from outrider.config.schema import ALGORITHMS, Config
from outrider.envs.reward_survey import RareReward
from outrider.envs.sides import Survey
from outrider.envs.task import Task
from outrider.envs.vectors import MANY
from outrider.errors import UsageError
from outrider.experiment import games
from outrider.experiment.machine import Machine
from outrider.explore.bonuses.settings import BonusSettings
from outrider.nets.convolutions import is_picture
from outrider.settings.traits import Trait
from outrider.system.devices import kind_of
from outrider.system.references import UNNAMED
from outrider.types import Values

NUM_ENVS, NUM_STEPS = "rollout.num_envs", "rollout.num_steps"
# The presets that size themselves.
RECIPE = ("default", "classic", "box2d", "mujoco", "batched", "team", "self-play")
IMPORTED = "imported"  # the preset for an imported agent, which the recipe would make forget
ROLLOUT, MIN_STEPS, MINIBATCHES = 1024, 16, 4
USUAL_UPDATES = 350  # a run of this many has a vector_rate of 1
# What `--bonus auto` adds. An episodic bonus makes dying costly, since it ends the exploring.
EXPLORING: Values = {
    **{f"bonus.{key}": value for key, value in BonusSettings().model_dump().items()},
    "bonus.name": "tiling",
    "bonus.episodic": True,
}


@dataclass(frozen=True)
class Draft:
    config: Config
    layers: Sequence[Layer]  # the preset or the saved settings, and then the user's
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()


def draft_new(
    layers: Sequence[Layer],
    task: Task,
    asked: Config,
    source: Values | None,
    game: Survey | None = None,
) -> Draft:
    """Lay the user's settings over the preset that suits the task.

    Args:
        layers: The user's settings.
        task: The environment's description.
        asked: Those layers merged, over any preset that they name.
        source: The settings of the run that `init_from` names.
        game: What random play showed, if there are several agents.
    """
    preset = _preset_for(task, asked, layers, game)
    if source:
        if source["preset"] == IMPORTED and not asked.preset and preset.values["preset"] in RECIPE:
            of_critic = {key: source[key] for key in ("reward.gamma", "reward.scaling")}
            preset = _preset_for(task, replace(asked, {"preset": IMPORTED}), layers, game)
            preset = Layer(preset.source, preset.values | of_critic)
        stored = merge([Layer.from_checkpoint(source)])  # a setting that it lacks has its default
        inherited = {k: value for k, value in values_of(stored).items() if has(k, Trait.INHERITED)}
        inherited["run.inherited_aids"] = stored.aids
        inherited["policy.initial_std"] = "auto"
        preset = Layer(preset.source, preset.values | inherited)
    layers = [preset, *layers]
    config = replace(merge(layers), {"preset": preset.values["preset"]})
    if task.size in (None, config.rollout.num_envs):
        return Draft(config, layers)
    warning = (
        f"num_envs is {task.size} and not {config.rollout.num_envs}, since {config.env.id} has"
        " that many. Only a function with a parameter num_envs is given the setting."
    )
    return Draft(replace(config, {NUM_ENVS: task.size}), layers, [warning])


def with_bonus(draft: Draft, rare: RareReward | None) -> Draft:
    """Settle `--bonus auto`, by what random play saw of the reward."""
    preset, *given = draft.layers
    named = {key for layer in given for key in layer.values if key.startswith("bonus.")}
    named -= {"bonus.name"}
    if rare is None:  # the same options must work on any task, so idle ones are not refused
        layers = []
        for layer in given:
            kept = {key: value for key, value in layer.values.items() if key not in named}
            layers.append(dataclasses.replace(layer, values=kept))
        unused = f"--bonus auto adds no bonus here, so nothing reads {', '.join(sorted(named))}."
        config = replace(draft.config, {"bonus.name": "none"})
        return Draft(config, [preset, *layers], draft.warnings, [unused] if named else [])
    # A large weight lets the bonus outweigh small penalties, as for hitting a wall. Without such
    # penalties, it would lure the agent away from a reward that it has found.
    weight = 2.0 if rare.has_mild_penalties else 0.5
    fitted = EXPLORING | {"bonus.fade_above": rare.usual, "bonus.weight": weight}
    config = replace(draft.config, {key: fitted[key] for key in fitted.keys() - named})
    note = (
        f"Exploring, because {rare.evidence}. The bonus fades once the agent does better than that,"
        " and --bonus none turns it off."
    )
    return Draft(
        config, [Layer(preset.source, preset.values | fitted), *given], draft.warnings, [note]
    )


def _preset_for(task: Task, asked: Config, layers: Sequence[Layer], game: Survey | None) -> Layer:
    name = asked.preset or (task.family.scouting_preset if asked.scout.steps else None)
    name = name or (game and games.preset_for(game))
    name = name or ("batched" if (task.size or 0) >= MANY else task.family.preset)
    if name == "default" and not asked.preset:
        fields = task.with_settings(asked.env).spaces().fields
        name = "pictures" if any(map(is_picture, fields)) else name
    preset = Layer.from_preset(name)
    rollout, wanted = merge([preset]).rollout, merge([preset, *layers]).rollout
    fitted: Values = {NUM_ENVS: task.size} if task.size else {}
    num_envs = task.size or wanted.num_envs
    fitted |= games.fitted_to(game, task, asked) if game else {}
    if name in RECIPE:
        fitted[NUM_STEPS] = max(ROLLOUT // num_envs // MIN_STEPS, 1) * MIN_STEPS
        fitted[NUM_STEPS] *= min(len(game.sides), games.MAX_ROUND) if game else 1
        has_steps = any(NUM_STEPS in layer.values for layer in layers)
        size = num_envs * (wanted.num_steps if has_steps else fitted[NUM_STEPS])
        for algo in ALGORITHMS:
            fitted[f"{algo}.minibatch_size"] = -(-max(size, ROLLOUT) // MINIBATCHES)
        budget = merge([preset, Layer(preset.source, fitted), *layers]).run.total_steps
        rate = USUAL_UPDATES * size / budget
        fitted["ppo.vector_rate"] = round(min(max(rate, 0.25), 4), 2)
    elif task.size and task.size < rollout.num_envs == wanted.num_envs:
        # With fewer environments than the preset's, each takes more steps to fill the rollout.
        fitted[NUM_STEPS] = rollout.num_steps * (rollout.num_envs // task.size)
    return Layer(preset.source, preset.values | fitted)


def draft_resumed(
    stored: Sequence[Layer], given: Sequence[Layer], step: int, machine: Machine, run: Path
) -> Draft:
    """Apply the changes that a resume allows, and refuse any other.

    Args:
        stored: The checkpoint's settings, and then any config.toml beside it.
        given: The user's settings.
        step: The steps that the run has taken.
        machine: Where it goes on.
        run: Its directory, for messages.
    """
    before, warnings = merge(stored[:1]), []
    config, layers = _check_changes([*stored, *given], run)
    total, budget = config.run.total_steps, before.run.total_steps
    if step < total < budget:
        warnings.append(
            f"the budget falls from {budget:,} steps to {total:,}, so a schedule that has an end"
            " reaches it sooner."
        )
    elif total <= step < budget:
        raise UsageError(
            f"the run is at step {step:,} of {budget:,}, so --total-steps {total:,} would only"
            " lower its budget. Leave it out, or give the steps to reach in all."
        )
    elif total < budget:  # as when a job's first command runs again after an extension
        config = replace(config, {"run.total_steps": budget})
        warnings.append(
            f"the run is already past step {total:,}, and keeps its budget of {budget:,}."
        )

    named, device = {key for layer in given for key in layer.values}, before.run.device
    if config.run.device == "auto" or (config.run.device == device and "run.device" not in named):
        config = replace(config, {"run.device": (here := machine.device("auto", device))})
        if here != device:
            warnings.append(f"the run was on {device}, which is not here. Going on with {here}.")
    anew = _outdated(config, before, machine)
    return Draft(replace(config, {k: anew[k] for k in anew if k not in named}), layers, warnings)


def _check_changes(layers: Sequence[Layer], run: Path) -> tuple[Config, Sequence[Layer]]:
    """Return the merged settings and their layers. Raise if one contradicts the saved run."""
    saved, config = merge(layers[:1]), merge(layers)
    before = values_of(saved)
    for key, value in values_of(config).items():
        is_given_again = code_key(key) and _replaces_unnamed(value, before[key])
        if value == before[key] or has(key, Trait.CHANGEABLE) or is_given_again:
            continue
        has_shrunk = key.endswith(".minibatch_size") and before[key] == config.rollout_size
        if value == "auto" or (has_shrunk and value > before[key]):  # as the run was started
            config = replace(config, {key: before[key]})
            layers = [layers[0], *(layer.without(key, config.algo) for layer in layers[1:])]
        elif key not in unmet_needs(saved):
            sources = [layer.source for layer in layers if key in layer.for_algorithm(config.algo)]
            raise UsageError(
                f"{key} is {value!r} in {sources[-1]}, but the run in {run} has"
                f" {before[key]!r}. Leave it as it was, or start a new run with --init-from."
            )
    return config, layers


def _replaces_unnamed(given: object, saved: object) -> bool:
    """Return whether two values differ only where the run had an object that has no name."""
    if isinstance(saved, tuple) and isinstance(given, tuple):
        return len(given) == len(saved) and all(map(_replaces_unnamed, given, saved))
    return given == saved or str(saved).startswith(UNNAMED)


def _outdated(config: Config, before: Config, machine: Machine) -> Values:
    """Return new values for the settings that were chosen for other hardware."""
    anew: Values = {}
    if kind_of(machine.device(config.run.device)) != kind_of(before.run.device):
        anew = defaults_with(Trait.HARDWARE)
    if machine.rank:
        anew["parallel.workers"] = machine.rank.size
    if anew.get("parallel.workers", config.parallel.workers) != before.parallel.workers:
        anew["run.threads"] = "auto"
    return anew
