"""Reading a Minari dataset as episodes to imitate. Nothing that it names is imported or run."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from outrider.config.migrate import check_format
from outrider.errors import UsageError
from outrider.explore.imitation.replay_buffer import ReplayBuffer, Segment, fitting
from outrider.runs.datasets import FORMAT, dataset_folder, import_minari, minari_module
from outrider.spaces.fields import MASK, Field
from outrider.spaces.reading import as_array, read
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import Space, dig, leaves
from outrider.types import Array


def read_demonstrations(
    folder: Path, spaces: Spaces, kept: ReplayBuffer, warn: Callable[[str], None]
) -> list[Segment]:
    """Return the episodes with the highest returns, as many as the replay buffer holds."""
    chosen: list[Segment] = []
    count = steps = held = 0
    for episode in _episodes(folder, spaces, kept):
        chosen.append(episode.part(0, min(len(episode), kept.room)))
        count, steps, held = count + 1, steps + len(episode), held + len(episode)
        if held > 2 * kept.room:
            chosen, held = _best(chosen, kept.room), kept.room
    if not (chosen := _best(chosen, kept.room)):
        raise UsageError(f"the dataset {folder} has no steps. Collect some episodes first.")
    if (held := sum(map(len, chosen))) < steps:
        warn(
            f"of the {count:,} demonstrations, the best {len(chosen):,} are kept: {held:,} steps of"
            f" {steps:,}. For more, raise --imitation.megabytes."
        )
    return chosen


def _best(episodes: list[Segment], steps: int) -> list[Segment]:
    return fitting(sorted(episodes, key=lambda episode: -episode.score), steps)


def _episodes(folder: Path, spaces: Spaces, kept: ReplayBuffer) -> Iterator[Segment]:
    data = folder if (folder / "metadata.json").is_file() else folder / "data"
    if not data.exists():  # `collect` may have added a version to the name
        data = dataset_folder(folder) / "data"
    if not (data / "metadata.json").is_file():
        raise UsageError(
            f"there is no Minari dataset in {folder}. Name the folder that holds"
            " data/metadata.json, such as `outrider collect` writes."
        )
    import_minari()
    where = "its metadata"
    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
        check_format(metadata.get("outrider_format", FORMAT), FORMAT, folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError("it states no spaces")  # Minari would make the environment it names
        storage = minari_module("dataset.minari_storage").MinariStorage.read(data)
        _refuse_misfit(folder, storage.observation_space, storage.action_space, spaces)
        for number in range(storage.total_episodes):
            where = f"episode {number}"
            (episode,) = storage.get_episodes([number])
            if len(episode["rewards"]):
                yield _read(episode, storage.observation_space, spaces, kept)
    except Exception as error:  # HDF5, Arrow and Pillow each have their own
        if isinstance(error, UsageError) and where == "its metadata":
            raise
        cause = error if isinstance(error, ValueError | UsageError) else repr(error)
        raise UsageError(
            f"the dataset {folder} is damaged, in {where}: {cause!s:.300}. Collect it again."
        ) from None


def _refuse_misfit(folder: Path, observation: Space, action: Space, spaces: Spaces) -> None:
    def refuse(what: str, theirs: object, own: Space) -> None:
        raise UsageError(
            f"the dataset {folder} does not fit this task: its {what} is {theirs!s:.200}, and the"
            f" task's is {own!s:.200}. Collect it on the same task, with the same wrappers."
        )

    theirs = dict(leaves(observation))
    for field in spaces.frames:
        own = dig(spaces.observation, field.path)
        if not _is_alike(theirs.get(field.path), own, field):
            refuse(field.title, theirs.get(field.path, f"missing from {observation}"), own)
    if dict(leaves(action)) != dict(leaves(spaces.action)):
        refuse("action space", action, spaces.action)


def _is_alike(theirs: Space | None, own: Space, field: Field) -> bool:
    if isinstance(own, gym_spaces.Box) and isinstance(theirs, gym_spaces.Box):
        is_same_kind = (theirs.dtype == np.uint8) == (own.dtype == np.uint8)
        return is_same_kind and theirs.shape in (own.shape, field.declared)  # a stack, or a frame
    return isinstance(theirs, gym_spaces.Text) if field.kind == "text" else theirs == own


def _read(episode: dict[str, Any], space: Space, spaces: Spaces, kept: ReplayBuffer) -> Segment:
    rewards = np.asarray(episode["rewards"], float).reshape(len(episode["rewards"]))
    if not np.isfinite(rewards).all():
        raise ValueError("a reward is not finite")
    frames, count = {}, len(rewards)
    for field in spaces.frames:
        values = as_array(field, dig(episode["observations"], field.path))[:count]
        is_stack = field.kind != "text" and dig(space, field.path).shape != field.declared
        frames[field.name] = read(field, values[:, -1] if is_stack else values)
        if field.is_invalid(frames[field.name]) is not None:
            raise ValueError(f"an {field.title} is not finite, or is outside its space")
    actions = spaces.actions.encode(episode["actions"])
    if any(len(column) != count for column in (actions, *frames.values())):
        raise ValueError("its observations, actions and rewards differ in number")
    if spaces.masked:
        frames[MASK] = _masks(episode, spaces, actions)
    return kept.episode(frames, actions, rewards, bool(episode["terminations"][-1]))


def _masks(episode: dict[str, Any], spaces: Spaces, actions: Array) -> Array:
    """Where none was recorded, every action counts as legal."""
    homes = episode["observations"], episode.get("infos")
    given = next((home[MASK] for home in homes if isinstance(home, dict) and MASK in home), None)
    masks = spaces.read_masks(given, len(actions) + 1)[:-1]
    if not spaces.actions.are_legal(actions, masks).all():
        raise ValueError("it takes an action that its mask forbids")
    return masks
