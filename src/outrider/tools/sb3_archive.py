"""Reading a Stable-Baselines3 `.zip`, without running the pickles in it.

Beside each pickle, its JSON has the printed form of the object's attributes. Only those are read.
"""

import json
import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from outrider.errors import UntrustedCodeError, UsageError, require
from outrider.spaces.trees import Space
from outrider.types import State

POLICIES = "stable_baselines3.common.policies"
EXTRACTORS = "stable_baselines3.common.torch_layers"
NEEDED = "policy_kwargs", "observation_space", "action_space"
LAYERS = (
    r"log_std$|(action|value)_net\.(weight|bias)$|mlp_extractor\.(policy|value)_net\."
    r"|(pi_|vf_)?features_extractor\."
)
KEY = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")[:,] (?:Box|Discrete|Multi)"""  # as repr prints it
NUMBER = r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)"

OTHER_ENV = "Give the --env and each --wrapper that it learned with"


@dataclass
class Archive:
    path: Path
    data: State
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists() and (zipped := Path(f"{path}.zip")).exists():
            path = zipped  # as in PPO.load
        try:
            with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
                data = json.loads(archive.read("data"))
                weights = torch.load(file, map_location="cpu", weights_only=True)
            policy = data["policy_class"]["__module__"]
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
        except Exception as error:  # zipfile, zlib, json and torch each raise their own
            raise UsageError(
                f"{path} is damaged, or is not a model that Stable-Baselines3 saved"
                f" ({type(error).__name__}). Give the .zip that model.save wrote."
            ) from None
        read = cls(path, data, weights)
        if policy != POLICIES:
            read.refuse(f"its policy is from {policy!r:.80}, and is not one of PPO's or A2C's own")
        for name in NEEDED:
            if not isinstance(data.get(name), dict):
                read.refuse(f"it was saved without {name}")
        for name in weights:
            if not re.match(LAYERS, name):
                read.refuse(f"it has the layer {name!r:.80}, which today's PPO and A2C do not")
        extractor = str(read.option("features_extractor_class", EXTRACTORS))
        if EXTRACTORS not in extractor:
            read.refuse(f"it has a features extractor of your own, {extractor!r:.80}")
        return read

    def option(self, name: str, default: Any) -> Any:
        """Return an entry of `policy_kwargs`, which may be in its printed form."""
        return self.data["policy_kwargs"].get(name, default)

    def number(self, name: str, default: float) -> Any:
        """Return a hyperparameter, or `default` if it was left out or pickled, as NumPy's are."""
        value = self.data.get(name)
        return value if isinstance(value, int | float) else default

    def refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"{self.path} cannot be carried over exactly: {cause}.")

    def refuse_other_spaces(self, observation: Space, action: Space) -> None:
        """Raise for the differences that the shapes of the weights would not show."""
        for name, space in {"action": action, "observation": observation}.items():
            kind = re.findall(r"\w+", self.data[f"{name}_space"][":type:"])[-1]
            if kind != type(space).__name__:
                self.refuse(f"its {name}s are {kind}, and not {space!s:.200}. {OTHER_ENV}")
        keys = re.findall(KEY, self.data["observation_space"].get("spaces", ""))
        if isinstance(observation, spaces.Dict) and keys != [*map(repr, observation)]:
            self.refuse(f"its observation has the keys {', '.join(keys)}. {OTHER_ENV}")
        theirs = self.data["action_space"]
        for name in ("low", "high", "nvec"):
            printed = str(theirs.get(name, "..."))
            numbers = np.array(re.findall(NUMBER, printed), float)
            own = np.ravel(getattr(action, name, ()))
            if "..." in printed or (len(own) == len(numbers) and np.allclose(own, numbers)):
                continue
            self.refuse(
                f"its actions have {name} {printed:.80}, and the task has {action}. {OTHER_ENV}"
            )

    def normalizer(self, file: Path | None, trust_code: bool) -> Any:
        """Return the `VecNormalize` that the agent was trained in, or None if it had none."""
        if file is None:
            if self.data.get("_last_original_obs"):  # only a VecNormalize sets it
                self.refuse("it was trained in VecNormalize. Give that file as --vec-normalize")
            return None
        if not trust_code:
            raise UntrustedCodeError(
                f"{file} is a pickle, and reading it can run any code. If you trust it, add"
                " --trust-code."
            )
        wrappers = require("stable_baselines3.common.vec_env", "stable-baselines3", "VecNormalize")
        try:
            loaded = pickle.loads(file.read_bytes())
        except Exception as error:
            raise UsageError(f"cannot read {file}: {error!r:.200}. Check the file.") from None
        if not isinstance(loaded, wrappers.VecNormalize):
            raise UsageError(f"{file} holds no VecNormalize. Give the file that its save wrote.")
        return loaded
