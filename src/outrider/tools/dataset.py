"""Writing episodes as a Minari dataset, one at a time."""

import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.config.sharing import WITHHELD, is_withheld, shareable
from outrider.envs.families.base import Env
from outrider.envs.finding import on_gymnasium
from outrider.envs.making import mask_of
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.evaluation.evaluator import Evaluator
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Advance, Console, describe_scores
from outrider.runs.datasets import FORMAT, dataset_folder, dataset_id, import_minari, minari_module
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space, assemble, dig, leaves, name_of
from outrider.system.atomic import staged
from outrider.tools.captions import captioner, with_description, with_description_space
from outrider.types import Metrics, State

MAX_ENVS = 8  # each one holds its episode in memory
COLUMN_BYTES = 16_384  # at most what HDF5 adds to an array, besides padding it to whole chunks


def write_dataset(
    saved: SavedRun, source: Path, out: Path, force: bool, share_strings: bool, console: Console
) -> Metrics:
    """Record a saved agent's episodes, and return their scores. `source` is RUN/CHECKPOINT."""
    folder, checkpoint = dataset_folder(out), source.name
    if share_strings:
        checkpoint = f"{source.parent.resolve().name}/{checkpoint}"
    elif not re.fullmatch(r"(agent|latest|previous|best|step-\d+)(\.safetensors)?", checkpoint):
        checkpoint = WITHHELD
    metadata: State = {"checkpoint": checkpoint, "checkpoint_step": saved.checkpoint.step}
    metadata["share_strings"] = share_strings
    with staged(folder, force) as draft, saved.evaluator() as own, console.bar("Playing") as bar:
        scores = record_dataset(own, draft, dataset_id(folder), metadata, bar)
    console.say(
        f"Wrote {scores['episodes']} episodes to {folder}: {describe_scores(scores)}. Load them"
        f" with:\n  minari.MinariDataset({str(folder / 'data')!r})"
    )
    return scores


def record_dataset(
    evaluator: Evaluator,
    folder: Path,
    dataset_id: str,
    metadata: State,
    report: Advance = lambda *_: None,
) -> Metrics:
    """Write an evaluation's episodes as a Minari dataset, and return their scores."""
    task, config = on_gymnasium(evaluator.task), evaluator.config
    about = {"algorithm_name": f"Outrider {config.algo.upper()}", "env": task.family.id}
    metadata = {**about, "seed": evaluator.seeds.seed, "greedy": config.eval.greedy, **metadata}
    dataset = Dataset(folder, dataset_id, task, metadata)
    return evaluator.score_wrapped(
        lambda env, episodes: EpisodeRecorder(env, dataset, episodes), MAX_ENVS, report
    )


class Dataset:
    """A lossless dataset. Its observations are those of `outrider.make_env`, with any captions."""

    def __init__(self, folder: Path, dataset_id: str, task: Task, metadata: State) -> None:
        self.folder, self.task, self._minari = folder, task, import_minari()
        for path, _ in (*leaves(task.observation_space), *leaves(task.action_space)):
            if "/" in (name := name_of(path, "")):
                raise UsageError(f"Minari cannot store the key {name!r}. Leave its slash out.")
        versions = {"minari_version": self._minari.__version__, "outrider_format": FORMAT}
        self._metadata = {"dataset_id": dataset_id, **versions, **metadata}
        self._is_shared = bool(metadata.get("share_strings"))
        if not self._is_shared:
            self._metadata["env"] = shareable({"env.id": metadata["env"]})["env.id"]
        self._storage: Any = None

    def add(self, episode: State, has_captions: bool) -> None:
        storage = self._storage or self._create(has_captions)
        if (depth := self.task.given_stack) > 1:  # a stack starts as one frame repeated
            frames = np.array(episode["observations"])
            newest = np.arange(len(frames))[:, None]
            observations = frames[np.maximum(newest + np.arange(1 - depth, 1), 0)]
        else:
            observations = _columns(storage.observation_space, episode["observations"])
        actions = _columns(storage.action_space, episode["actions"])
        infos = {MASK: np.concatenate(masks)} if (masks := episode.pop("masks")) else {}
        episode = {**episode, "observations": observations, "actions": actions, "infos": infos}
        columns = [dig(observations, path) for path, _ in leaves(storage.observation_space)]
        columns += [dig(actions, path) for path, _ in leaves(storage.action_space)]
        columns += [episode[name] for name in ("rewards", "terminations", "truncations")]
        columns += infos.values()
        size = sum(2 * np.asarray(column).nbytes + COLUMN_BYTES for column in columns)
        _check_disk_space(self.folder / "data" / "main_data.hdf5", size)
        storage.update_episodes([minari_module("data_collector").EpisodeBuffer(**episode)])

    def _create(self, has_captions: bool) -> Any:
        task, space = self.task, self.task.spaces().observation
        self.folder.mkdir(parents=True, exist_ok=True)
        self._storage = minari_module("dataset.minari_storage").MinariStorage.new(
            self.folder / "data",
            with_description_space(space) if has_captions else space,
            task.action_space,
            _spec(task, self._is_shared),
            jpeg_encoding=False,
        )
        self._storage.update_metadata(self._metadata)
        return self._storage


class EpisodeRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Adds the environment's first `episodes` episodes to a dataset."""

    def __init__(self, env: Env, dataset: Dataset, episodes: int) -> None:
        super().__init__(env)
        self._dataset, self._left = dataset, episodes
        self._describe: Callable[[], str] | None = captioner(env)
        self._episode: State = {}
        self._spaces = dataset.task.spaces()

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        lists = ("observations", "actions", "rewards", "terminations", "truncations", "masks")
        self._episode = {"seed": kwargs.get("seed"), **{name: [] for name in lists}}
        self._append_mask(observation, info)
        self._append(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        sent = deepcopy(action)
        observation, reward, terminated, truncated, info = outcome = self.env.step(action)
        if self._left:
            flags = {"terminations": bool(terminated), "truncations": bool(truncated)}
            self._append_mask(observation, info, is_last=terminated or truncated)
            if terminated and not self._can_store(observation):
                observation = self._newest
            self._append(
                observation, actions=sent, rewards=np.asarray(reward, float).item(), **flags
            )
            if terminated or truncated:
                self._dataset.add(self._episode, self._describe is not None)
                self._left -= 1
        return outcome

    def _can_store(self, observation: Any) -> bool:
        """Return whether an observation is valid. That of a terminated state need not be."""
        try:
            arrays = self._spaces.read_one(observation)
        except UsageError:
            return False
        return self._spaces.is_valid(arrays, within_bounds=False) is None

    def _append_mask(self, observation: Any, info: State, is_last: bool = False) -> None:
        """Keep a mask that the observation does not hold, flat, as training reads it."""
        space = self._spaces.observation
        if not self._spaces.masked or (isinstance(space, spaces.Dict) and MASK in space.spaces):
            return
        try:
            mask = self._spaces.read_masks(mask_of(self.env, observation, info), 1)
        except Exception:
            if not is_last:  # nobody acts on the last observation, so it need not have a mask
                raise
            mask = self._spaces.read_masks(None, 1)
        self._episode["masks"].append(mask)

    def _append(self, observation: Any, **more: Any) -> None:
        self._newest = observation = deepcopy(observation)
        if self._describe:
            observation = with_description(observation, self._describe())
        for name, value in {"observations": observation, **more}.items():
            self._episode[name].append(value)


def _check_disk_space(path: Path, size: int) -> None:
    """Raise unless the file can grow by `size`. HDF5 crashes the process when a write fails."""
    before, zeros = path.stat().st_size, bytes(COLUMN_BYTES)
    try:
        with path.open("ab") as file:
            file.writelines([zeros] * math.ceil(size / len(zeros)))
    finally:
        os.truncate(path, before)


def _columns(space: Space, values: Sequence[Any]) -> Any:
    """Turn a list of nested values into one nest of arrays, or of lists where they are texts."""

    def column(path: tuple[str | int, ...]) -> Any:
        items = [dig(value, path) for value in values]
        if isinstance(leaf := dig(space, path), spaces.Text):
            return items
        given = np.array([np.reshape(item, leaf.shape) for item in items])
        declared = given.astype(leaf.dtype, copy=False)
        return declared if np.array_equal(given, declared) else given

    return assemble(space, column)


def _spec(task: Task, is_shared: bool) -> Any:
    """Return the registration, if `gymnasium.make` of it gives the environment that was played."""
    settings, spec = task.settings, gym.registry.get(task.family.id)
    is_changed = any(
        [settings.kwargs, settings.max_episode_steps, settings.wrappers, settings.reward_weights]
    )
    is_plain = not (is_changed or task.family.frame_stack > 1)
    if not (spec and is_plain and isinstance(spec.entry_point, str)):
        return None
    parts: list[Any] = [spec, *spec.additional_wrappers]
    with suppress(ValueError):  # its arguments are not data
        shown = [shareable({"env.kwargs": part.kwargs or {}}) for part in parts]
        return spec if is_shared or not is_withheld(shown) else None
    return None
