"""Finding out how an environment's state can be brought back, by playing it twice."""

import numpy as np

from outrider.errors import RunError, UsageError
from outrider.scouting.simulator import Simulator
from outrider.spaces.fields import MASK
from outrider.spaces.fingerprints import fingerprints
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array

ROUNDS, STEPS = 4, 48
Record = list[tuple[int, float, bool]]
REMEDIES = {
    "clone": "give it clone_state() and restore_state(state)",
    "copy": "let copy.deepcopy copy all its state",
    "replay": "draw all its chance from self.np_random, which reset(seed=...) seeds",
}


def choose_restoring(simulator: Simulator, wanted: str) -> None:
    """Set the simulator to the first way of restoring that holds, or else refuse."""
    task, failures = simulator.task, {}
    # An emulator with sticky actions cannot replay what was found without them.
    allowed = ["clone"] if task.family.is_atari else [*REMEDIES]
    if wanted not in ("auto", *allowed):
        raise UsageError("an Atari game is restored by its clone. Use --scout.restore auto.")
    with simulator.backend.copies.kept_apart():
        for how in allowed if wanted == "auto" else [wanted]:
            failures[how] = _failure(simulator, how, ROUNDS)
            if not failures[how]:
                replays = how == "replay" or task.family.is_atari
                simulator.replays = replays or not _failure(simulator, "replay", ROUNDS)
                simulator.backend.how, simulator.steps = how, 0
                return
    causes = "; ".join(f"by {how}, {failure}" for how, failure in failures.items())
    raise UsageError(
        f"--scout cannot restore {task.settings.id}: {causes}. To scout,"
        f" {', or '.join(REMEDIES[how] for how in failures)}. Or use --self-imitation instead."
    )


def _failure(simulator: Simulator, how: str, rounds: int) -> str | None:
    backend, seeds = simulator.backend, Seeds(0, Purpose.PROBE)
    backend.how, rng = how, seeds.generator()
    if how == "clone" and not hasattr(backend.copies.envs[0].unwrapped, "clone_state"):
        return "it has no clone_state()"
    for seed in map(seeds.integer, range(rounds)):
        simulator.reset(seed)
        # Part of the way in, since a copy that has lost its state may be back at a start.
        if how != "replay" and _wander(simulator, rng, 1 + seed % 5)[1][-1][2]:
            simulator.reset(seed)
        before = simulator.now
        try:
            snapshot = None if how == "replay" else backend.save(0, before.observation)
            actions, first = _wander(simulator, rng, STEPS)
            simulator.reset(seed if snapshot is None else seed + 1)
            if snapshot:
                backend.load(0, snapshot)
            elif fingerprints(simulator.now.observation) != fingerprints(before.observation):
                return "the same seed began another episode"
            if any(_note(simulator, row) != was for row, was in zip(actions, first, strict=True)):
                return "the same actions led elsewhere"
        except RunError:  # a hang
            raise
        except Exception as error:
            return f"it raised {error!r:.120}"
    return None


def _wander(
    simulator: Simulator, rng: np.random.Generator, most: int
) -> tuple[list[Array], Record]:
    actions: list[Array] = []
    record: Record = []
    while len(record) < most and not simulator.now.is_over:
        actions.append(
            simulator.spaces.actions.sample(rng, 1, simulator.now.observation.get(MASK))[0]
        )
        record.append(_note(simulator, actions[-1]))
    return actions, record


def _note(simulator: Simulator, row: Array) -> tuple[int, float, bool]:
    """A state in which the episode is over need not be valid."""
    moment = simulator.step(row)
    return (
        0 if moment.is_over else fingerprints(moment.observation)[0],
        moment.reward,
        moment.is_over,
    )
