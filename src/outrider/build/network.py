"""The actor-critic that a resolved config describes."""

from typing import Any, TypeVar

import torch
from torch import nn

from outrider.config.code import Code, is_reference
from outrider.config.settings import Config
from outrider.core.errors import UsageError
from outrider.core.spaces import Spaces
from outrider.nets.actor_critic import ActorCritic, Statistics, Trunk
from outrider.nets.convolutions import ConvStack
from outrider.nets.custom import CustomEncoder
from outrider.nets.encoder import Encoder
from outrider.nets.heads import PolicyHead, ValueHead
from outrider.nets.layers import Linear
from outrider.nets.words import WordEncoder

M = TypeVar("M", bound=nn.Module)


def build_network(config: Config, spaces: Spaces, code: Code) -> ActorCritic:
    trunk = _trunk(config, spaces, code)
    shared = config.algo == "ppo" and config.ppo.shared_network
    network = ActorCritic(
        Statistics(spaces.fields, config.network),
        trunk,
        None if shared else _trunk(config, spaces, code),
        PolicyHead(trunk.width, spaces.actions, config.policy),
        ValueHead(trunk.width, streams=1 if config.bonus.name == "none" else 2),
    )
    return deploy(network, config)


def deploy(module: M, config: Config) -> M:
    """Move a module to the device, and switch on the fast paths that the config allows."""
    for part in module.modules():
        if isinstance(part, ConvStack | Linear):
            part.onednn = bool(config.speed.onednn)
        if isinstance(part, ConvStack):
            part.share_patches = bool(config.speed.shared_patches)
            part.skip_zeros = bool(config.speed.skip_zeros) and not part.leak
        elif isinstance(part, Encoder) and config.speed.skip_zeros:
            part.skip_zeros()
        elif isinstance(part, WordEncoder):
            part.share_texts = bool(config.speed.distinct_observations)
        elif isinstance(part, Trunk):
            part.use_bfloat16 = config.speed.bfloat16
    # Always evaluation mode: dropout or batch statistics would make acting and learning disagree.
    return module.to(config.run.device).eval()


def build_users_class(code: Code, key: str, reference: str, base: type[M], *arguments: Any) -> M:
    if not is_reference(reference):
        raise UsageError(f"{key} cannot be {reference!r}. Name a class, as module:Class.")
    maker = code.get(key, reference)
    made = None if isinstance(maker, nn.Module) else maker(*arguments)
    if not isinstance(made, base):
        name = "torch.nn.Module" if base is nn.Module else f"outrider.{base.__name__}"
        raise UsageError(
            f"{key} is {reference}. It should be a subclass of {name}, not an instance."
        )
    return made


def _trunk(config: Config, spaces: Spaces, code: Code) -> Trunk:
    settings = config.network
    encoder: nn.Module
    if is_reference(settings.encoder):
        module = build_users_class(
            code, "network.encoder", settings.encoder, nn.Module, spaces.observation
        )
        encoder = CustomEncoder(spaces.fields, module).eval()
    else:
        encoder = Encoder(spaces.fields, settings)
    blank = {
        f.name: torch.zeros(2, *f.shape, dtype=getattr(torch, f.dtype.name)) for f in spaces.fields
    }
    with torch.no_grad():
        features = encoder(blank)
    if not isinstance(features, torch.Tensor) or features.shape[:-1] != (2,):
        raise UsageError(f"the encoder {settings.encoder} must return a [batch, features] tensor.")
    return Trunk(encoder, features.shape[1], settings)
