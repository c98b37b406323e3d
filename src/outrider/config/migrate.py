"""Brings what an earlier release stored up to today's format. No other module knows a version.

Each function is called where its kind of file is read, and edits the tree that it is given.
"""

import random
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.config.keys import spell
from outrider.errors import UsageError
from outrider.settings import keywords
from outrider.spaces.fields import Reading, by_shape, layout_of
from outrider.spaces.trees import Space, leaves, name_of, rebuild
from outrider.types import State

FORMAT = 3  # of configs, checkpoints and sweeps
REMOVED = (
    "bonus.daring",
    "bonus.input_clip",
    "env.exact_ids",
    "env.exact_observations",
    "env.layout_guess",
    "env.own_generators",
    "env.patience",
    "rollout.first_observations",
    "speed.compile",
    "speed.compile_after",
    "speed.distinct_observations",
    "speed.onednn",
    "speed.shared_patches",
    "speed.skip_zeros",
    "speed.trace",
)
REMOVED_BONUSES = ("icm", "etd", "e3b", "noveld", "snd")  # tiling takes their place
# Format 1 made these ids without their family's preprocessing.
RAW_FRAMES = r"(ale_py|gymnasium)[\w.]*:(ALE/|CarRacing).*|ale_py:.*|CarRacing"


def check_format(found: Any, supported: int, path: Path) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if type(found) is not int or found < 1:
        raise UsageError(f"{path} has format {found!r}, which is no version. Try {supported}.")
    if found > supported:
        raise UsageError(
            f"{path} has format {found}, from a newer Outrider; this one reads up to format"
            f" {supported}. Upgrade Outrider."
        )


def migrate_settings(tree: State, version: int) -> None:
    """Migrate a config or a sweep file. One that states no format may have removed settings too."""
    removed = {key: table.pop(name) for key in REMOVED for table, name in _places(tree, key)}
    varied = [tree[name] for name in ("grid", "search") if isinstance(tree.get(name), dict)]
    _replace_bonuses([tree, *varied])
    for each in varied:
        migrate_settings(each, FORMAT)
    if removed.get("env.exact_ids", version > 1) is False:
        _keep_task(tree)
    if version == 1 and any(table[key] for table, key in _places(tree, "ppo.shared_network")):
        tree.setdefault("env.critic_keys", [])  # one network cannot hide a part from the actor
    is_replaced = removed.get("speed.trace") is True or removed.get("speed.shared_patches") is True
    for table, key in _places(tree, "speed.kernels"):
        # Kernels replace those paths, but cannot serve a dim image, which a new run normalises.
        if is_replaced or (version == 2 and table[key] is True):
            del table[key]


def migrate_checkpoint(tree: State, version: int) -> None:
    has_lost_bonus = tree.get("config", {}).get("bonus.name") in REMOVED_BONUSES
    migrate_settings(tree.get("config", {}), version)
    if version == FORMAT:
        return
    tree["config"].setdefault("env.critic_keys", [])
    _migrate_spaces(tree["spaces"])
    if "scoreboard" in tree:
        tree["scoreboard"]["summed"] = []
    for trainer in (tree["trainer"], *tree["trainer"].get("ranks", ())):
        if has_lost_bonus:
            others = {k: v for k, v in trainer["add_ons"].items() if not k.startswith("bonus.")}
            trainer["add_ons"] = others | {"bonus._extra_state": {}}
        for stream in trainer.get("streams", {}).values():
            stream["outlier_clip"] = {"largest": 0.0, "episodes": 0, "outliers": 0}
        if "scout" in trainer:
            archive = trainer["scout"]["search"]["archive"]
            archive["parts"] = np.zeros_like(archive["seen"])
            archive["cells"]["scenes"] = {"firsts": np.zeros((0, 21 * 21), np.uint8)}
        if "estimator" in trainer:  # only rank 0 has one
            trainer["estimator"]["horizons"] = None
        if "collector" in trainer:  # a published agent has none
            trainer.setdefault("global_rngs", _fresh_generators())
            _migrate_envs(trainer["collector"]["envs"])


def migrate_sweep(record: State, version: int, metric: str, study_name: Path) -> None:
    """Migrate sweep.json. `study_name` is the file that names a study in a shared storage."""
    if version == FORMAT:
        return
    # Earlier trials logged the mean of an episode's last values as KEY_mean.
    record["aliases"] = {metric: re.sub("_mean$", "_last_mean", metric)}
    identity = record.get("identity", {})
    migrate_settings(identity.get("settings", {}), FORMAT)
    migrate_settings(identity.get("search", {}), FORMAT)
    if version == 1 and "search" in identity and not study_name.exists():
        study_name.write_text(study_name.parent.resolve().name, "utf-8")


def _places(tree: State, *keys: str) -> list[tuple[State, str]]:
    """Find each table and name under which a file has one of these dotted keys."""
    tables = [("", tree), *((f"{k}.", v) for k, v in tree.items() if isinstance(v, dict))]
    return [(table, k) for prefix, table in tables for k in table if spell(prefix + k) in keys]


def _replace_bonuses(trees: list[State]) -> None:
    """Put tiling for each removed bonus. It has no network, so it takes no settings of one."""
    places = [place for tree in trees for place in _places(tree, "bonus.name", "bonus")]
    for table, key in places:
        is_list = isinstance(table[key], list)  # of a sweep
        names = table[key] if is_list else [table[key]]
        if any(name in REMOVED_BONUSES for name in names):
            names = [*dict.fromkeys("tiling" if n in REMOVED_BONUSES else n for n in names)]
            table[key] = names if is_list else names[0]
            if {*names} <= {"tiling", "none"}:
                keys = "bonus.share", "bonus.learning_rate"
                for own, name in [place for tree in trees for place in _places(tree, *keys)]:
                    del own[name]


def _keep_task(tree: State) -> None:
    """Spell out what an id meant in format 1, where an agent could not play today's task."""
    ids = [(table, k) for table, k in _places(tree, "env.id", "env") if isinstance(table[k], str)]
    for table, name in ids:
        env, (place, key) = table[name], (*_places(tree, "env.kwargs", "env_kwargs"), (tree, ""))[0]
        kwargs = keywords.read(place.get(key, {}))
        if re.fullmatch(RAW_FRAMES, env):
            table[name], kwargs = "gymnasium:make", {"id": env, **kwargs}
        elif re.fullmatch(r"(ALE/)?\w+-v5|\w+NoFrameskip-v.", env):
            kwargs.pop("frameskip", None)  # it had no effect
        on_envpool = any(e[k] == "envpool" for e, k in _places(tree, "env.backend", "backend"))
        if re.fullmatch("Humanoid(Standup)?-v4", env) and on_envpool:
            kwargs.setdefault("post_constraint", False)  # its contact forces were 0
        if key or kwargs:
            place[key or "env.kwargs"] = keywords.store(kwargs)


def _migrate_spaces(state: State) -> None:
    """Write down how each field was read, which formats 1 and 2 left to their own code."""
    guess, casts = state.pop("guess", "shape"), not state.pop("exact", False)
    state["readings"] = {
        name_of(path, "observation"): _reading(leaf, state["layout"], guess) | {"casts": casts}
        for path, leaf in leaves(rebuild(state["observation"]))
    }
    state |= {"action_scale": None, "critic_keys": [], "keeps_frames": False} | state
    state["action_scale"] = [state["action_scale"]] if state["action_scale"] else []


def _reading(leaf: Space, asked: Any, guess: str) -> Reading:
    if isinstance(leaf, spaces.Text):
        length = max(1, min(64, (leaf.max_length + 1) // 2))
        return {"split": "words", "length": length, "ignores_case": True}
    if not isinstance(leaf, spaces.Box):
        return {}
    layout = layout_of(leaf, asked)
    if guess == "shape" and not (layout == asked and (asked == "flat" or len(leaf.shape) == 3)):
        layout = by_shape(leaf)
    if leaf.dtype not in (np.uint8, np.bool_):
        return {"layout": layout, "dtype": "float32", "peak": 1}
    return {"layout": layout, "dtype": "uint8", "peak": int(leaf.high.max(initial=1))}


def _migrate_envs(state: State) -> None:
    state.setdefault("time", int(state["lengths"].max()))
    if "episodes" in (backend := state["backend"]):  # Gymnasium's
        backend.setdefault("lengths", [len(each) for each in backend["actions"]])
        backend.pop("attributes", None)
        backend["carried"] = [None] * len(backend["episodes"])
    elif "resets" in backend:  # a user's vector, whose mode was guessed from its kind of array
        gives_tensors = "state_dict" in backend.get("why_not", "")
        backend["autoreset_mode"] = "SameStep" if gives_tensors else "NextStep"
        backend["cuts"] = 0
    if "own" in state:
        state["sums"] = {"keys": [], "totals": np.zeros((0, len(state["lengths"])))}


def _fresh_generators() -> State:
    version, words, spare = random.Random(0).getstate()
    numpy = np.random.RandomState(0).get_state(legacy=False)
    return {"python": [version, np.array(words, np.uint32), spare], "numpy": numpy}
