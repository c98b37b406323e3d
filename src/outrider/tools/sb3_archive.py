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
NUMBER = r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)"


@dataclass
class Archive:
    path: Path
    data: State
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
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
        extractor = str(read.option("features_extractor_class", EXTRACTORS))
        if EXTRACTORS not in extractor:
            read.refuse(f"it has a features extractor of your own, {extractor!r:.80}")
        return read

    def option(self, name: str, default: Any) -> Any:
        """Return an entry of `policy_kwargs`, which may be in its printed form."""
        return self.data["policy_kwargs"].get(name, default)

    def refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"{self.path} cannot be carried over exactly: {cause}.")

    def refuse_other_spaces(self, observation: Space, action: Space) -> None:
        """Raise for the differences that the shapes of the weights would not show."""
        theirs = self.data["observation_space"].get("spaces", "")
        keys = re.findall(r"'([^']*)'[:,] (?:Box|Discrete|Multi)", theirs)
        if keys != ([*observation] if isinstance(observation, spaces.Dict) else []):
            self.refuse(f"its observation has the keys {keys}. Give the --env that it learned")
        theirs = self.data["action_space"]
        if type(action).__name__ != re.findall(r"\w+", theirs[":type:"])[-1]:
            self.refuse(f"its actions are not {action}. Give the --env that it learned")
        for name in ("low", "high", "nvec"):
            printed = str(theirs.get(name, "..."))
            numbers = np.array(re.findall(NUMBER, printed), float)
            own = np.ravel(getattr(action, name, ()))
            if "..." in printed or (len(own) == len(numbers) and np.allclose(own, numbers)):
                continue
            self.refuse(
                f"its actions have {name} {printed:.80}, and the task has {action}. Give the --env"
                " and each --wrapper that it learned with"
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
