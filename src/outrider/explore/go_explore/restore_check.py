"""Finding out how an environment's state can be brought back, by playing it twice."""

import numpy as np

from outrider.errors import RunError, UsageError
from outrider.explore.go_explore.search_env import SearchEnv
from outrider.spaces.fields import MASK
from outrider.spaces.fingerprints import fingerprints
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array

ROUNDS, STEPS = 4, 48
Trace = list[tuple[int, float, bool]]
REMEDIES = {
    "clone": "give it clone_state() and restore_state(state)",
    "copy": "let copy.deepcopy copy all its state",
    "replay": "draw all its random numbers from self.np_random, which reset(seed=...) seeds",
}


def choose_restore_method(env: SearchEnv, wanted: str) -> None:
    """Give the environment the first method of restoring that works, or else refuse."""
    task, failures = env.task, {}
    # An emulator with sticky actions cannot replay what was found without them.
    allowed = ["clone"] if task.family.is_atari else [*REMEDIES]
    if wanted not in ("auto", *allowed):
        raise UsageError("an Atari game is restored by its clone. Use --scout.restore auto.")
    with env.backend.guard.private_generators():
        for method in allowed if wanted == "auto" else [wanted]:
            failures[method] = _failure(env, method, ROUNDS)
            if not failures[method]:
                replays = method == "replay" or task.family.is_atari
                env.replays = replays or not _failure(env, "replay", ROUNDS)
                env.backend.method, env.steps = method, 0
                return
    causes = "; ".join(f"by {method}, {failure}" for method, failure in failures.items())
    raise UsageError(
        f"--scout cannot restore {task.settings.id}: {causes}. To scout,"
        f" {', or '.join(REMEDIES[how] for how in failures)}. Or use --self-imitation instead."
    )


def _failure(env: SearchEnv, method: str, rounds: int) -> str | None:
    backend, seeds = env.backend, Seeds(0, Purpose.PROBE)
    backend.method, rng = method, seeds.generator()
    if method == "clone" and not hasattr(backend.guard.envs[0].unwrapped, "clone_state"):
        return "it has no clone_state()"
    for seed in map(seeds.integer, range(rounds)):
        env.reset(seed)
        # Part of the way in, since a copy that has lost its state may be back at a start.
        if method != "replay" and _play_randomly(env, rng, 1 + seed % 5)[1][-1][2]:
            env.reset(seed)
        before = env.now
        try:
            snapshot = None if method == "replay" else backend.save(0, before.observation)
            actions, first = _play_randomly(env, rng, STEPS)
            env.reset(seed if snapshot is None else seed + 1)
            if snapshot:
                backend.load(0, snapshot)
            elif fingerprints(env.now.observation) != fingerprints(before.observation):
                return "the same seed began another episode"
            if any(_note(env, row) != was for row, was in zip(actions, first, strict=True)):
                return "the same actions led elsewhere"
        except RunError:  # a hang
            raise
        except Exception as error:
            return f"it raised {error!r:.120}"
    return None


def _play_randomly(
    env: SearchEnv, rng: np.random.Generator, max_steps: int
) -> tuple[list[Array], Trace]:
    actions: list[Array] = []
    record: Trace = []
    while len(record) < max_steps and not env.now.is_over:
        actions.append(env.spaces.actions.sample(rng, 1, env.now.observation.get(MASK))[0])
        record.append(_note(env, actions[-1]))
    return actions, record


def _note(env: SearchEnv, row: Array) -> tuple[int, float, bool]:
    """A state in which the episode is over need not be valid."""
    reached = env.step(row)
    return (
        0 if reached.is_over else fingerprints(reached.observation)[0],
        reached.reward,
        reached.is_over,
    )
