"""A task: an environment's family, back end and spaces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import gymnasium as gym

from outrider.envs.contract import Capabilities
from outrider.envs.families.base import Env, Family
from outrider.envs.families.minigrid import MISSION, mission_tokens
from outrider.envs.making import Factory, make
from outrider.envs.simulator import Simulator
from outrider.settings.task import EnvSettings
from outrider.spaces.agents import AGENT, Agents
from outrider.spaces.fields import Reading
from outrider.spaces.spaces import Spaces, privileged
from outrider.spaces.trees import Space, dig, leaves, name_of
from outrider.system.references import Instance


@dataclass(frozen=True)
class Task:
    """Everything needed to make a task's environments, in this process or in another."""

    family: Family
    factory: Factory | None  # the user's own, if the id is not a registered one
    backend: str
    observation_space: Space  # of one frame, if frames are stacked
    action_space: Space
    masked: bool = False
    registered_limit: int | None = None
    is_users: bool = False  # it has code that Outrider knows nothing about
    sharing: Literal["unknown", "independent", "isolated"] = "unknown"  # isolated: a process each
    shared: tuple[str, ...] = ()  # variables that every environment in a process would change
    repeats: bool = True  # from a seed, as far as a probe has seen
    wrap: Callable[[Env], Env] | None = None  # put around each environment, to record it
    capabilities: Capabilities = field(default_factory=Capabilities)
    simulator: Simulator | None = None  # a user's live vector, which only its adapter may use
    shortcut: Callable[..., Any] | None = None  # a fast path, through which each EnvPool is made
    readings: Mapping[str, Reading] = field(default_factory=dict)  # those its spaces do not imply
    why_not_compiled: str | None = None  # if it is a `CompiledEnv` that has to run as Python
    agents: Agents | None = None  # if it is a game, whose step is one decision of one of these

    @property
    def size(self) -> int | None:
        """How many environments there are, if the user has settled that by making them."""
        return self.capabilities.size or (1 if isinstance(self.factory, Instance) else None)

    @property
    def is_calibrated(self) -> bool:
        """Whether random play should look for a better scale or reading than its spaces suggest."""
        return self.is_users or self.backend == "compiled"

    @property
    def settings(self) -> EnvSettings:
        return self.family.settings

    @property
    def limit(self) -> int | None:
        """The steps after which an episode is truncated, apart from any limit in the simulator."""
        return self.settings.max_episode_steps or self.registered_limit

    def with_settings(self, settings: EnvSettings) -> Self:
        """Return the task under other settings, which keep its id, arguments and back end."""
        return replace(self, family=self.family.with_settings(settings))

    def with_limit(self, limit: int | None) -> Self:
        """Return the task with its episodes truncated after `limit` steps, if that is given."""
        if limit is None:
            return self
        return self.with_settings(self.settings.model_copy(update={"max_episode_steps": limit}))

    @property
    def given_stack(self) -> int:
        """The frames in an observation of `make_env`. `env.frame_stack` replaces them."""
        return 1 if self.settings.frame_stack else self.family.frame_stack

    def spaces(self) -> Spaces:
        observation, stack = self.observation_space, self.settings.frame_stack or self.given_stack
        if self.given_stack > 1:
            observation = gym.vector.utils.batch_space(observation, stack)
        layout = self.settings.image_layout
        layout = self.family.layout if layout == "auto" else layout
        keys, critic_keys = self.settings.observation_keys, self.settings.critic_keys
        if critic_keys is None:  # parts that the user has chosen are chosen for the actor
            critic_keys = () if keys else privileged(observation)
        if keys and self.agents and AGENT not in keys:
            keys = (*keys, AGENT)
        mission: Reading = {"length": mission_tokens(self.family.id), "ignores_case": True}
        missions = {
            name_of(path, "observation"): mission
            for path, leaf in leaves(observation)
            if isinstance(leaf, gym.spaces.Text) and leaf == MISSION
        }
        return Spaces(
            observation=observation,
            action=self.action_space,
            layout=layout,
            frame_stack=stack,
            keys=keys,
            masked=self.masked,
            action_scale=self.settings.action_scale or (),
            critic_keys=critic_keys,
            keeps_frames=stack > self.given_stack,
            readings=missions | dict(self.readings),
            agents=self.agents,
        )

    def reading(self, changes: Mapping[str, Reading]) -> Self:
        """Return the task with these changes to how its fields are read."""
        changed = {k: self.readings.get(k, {}) | new for k, new in changes.items() if new}
        return replace(self, readings={**self.readings, **changed})

    def read_as(self, agent: Spaces) -> Self:
        """Return the task with each field read as this agent reads it, where the two are alike."""

        def outline(leaf: Space) -> object:
            return type(leaf), leaf.shape, leaf.dtype in ("uint8", "bool")

        own = {path: outline(leaf) for path, leaf in leaves(self.spaces().observation)}
        alike = [
            f for f in agent.fields if own.get(f.path) == outline(dig(agent.observation, f.path))
        ]
        task = self.reading({f.name: agent.reading(f.path) for f in alike})
        # An agent that learned one of EnvPool's tasks without its masks plays on without them.
        return task if self.backend != "envpool" or agent.masked else replace(task, masked=False)

    def make(self) -> Env:
        env = make(self.family, self.factory)
        return self.wrap(env) if self.wrap else env

    def close(self) -> None:
        if self.simulator:
            self.simulator.close()
