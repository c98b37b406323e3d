"""The bonus and the reward streams that a resolved config describes."""

from functools import partial

from outrider.build.network import build_users_class, deploy
from outrider.config.code import Code
from outrider.config.settings import BONUSES, Config
from outrider.config.values import resolved
from outrider.core.errors import UsageError
from outrider.core.spaces import Spaces, select
from outrider.rewards.bonus import Bonus, bonus_reward
from outrider.rewards.count import Count
from outrider.rewards.e3b import E3B
from outrider.rewards.icm import ICM
from outrider.rewards.noveld import NovelD
from outrider.rewards.rnd import RND
from outrider.rewards.stream import Stream, task_reward

ON_RND = {"rnd": RND, "noveld": NovelD, "count": Count}
ON_DYNAMICS = {"e3b": E3B, "icm": ICM}


def build_bonus(config: Config, spaces: Spaces, code: Code) -> Bonus | None:
    name, keys = config.bonus.name, config.bonus.observation_keys
    if name == "none":
        return None
    if name not in BONUSES:
        bonus = build_users_class(
            code, "bonus.name", name, Bonus, spaces.observation, spaces.action
        )
        return deploy(bonus, config)
    chosen = select(spaces.fields, keys, "bonus.observation_keys")
    fields = [field for field in chosen if field.kind != "text"]
    if texts := [field.name for field in chosen if field.kind == "text" and field.name in keys]:
        raise UsageError(f"{name} cannot read text. Remove {texts[0]} from bonus.observation_keys.")
    if not keys:
        fields = [field for field in fields if field.is_spatial] or fields
    if not fields:
        raise UsageError(f"the bonus {name} cannot read text alone. Use --bonus none.")
    if config.bonus.scaling == "sign" and name != "noveld":
        raise UsageError(f"the sign of {name} is always 1. Use --bonus.scaling running or none.")
    common = spaces, fields, resolved(config.speed.slice_size)
    if name in ON_DYNAMICS:
        return deploy(ON_DYNAMICS[name](*common), config)
    return deploy(ON_RND[name](*common, config.bonus.input_clip), config)


def build_streams(config: Config, bonus: Bonus | None) -> dict[str, Stream]:
    """The task's stream comes first."""
    streams = [Stream("reward", task_reward, config.reward)]
    if bonus is not None:
        settings, source = config.bonus, partial(bonus_reward, bonus)
        streams.append(Stream("bonus", source, settings, settings.episodic, settings.centered))
    return {stream.name: stream for stream in streams}
