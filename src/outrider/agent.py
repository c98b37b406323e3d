"""A saved policy that acts on observations as an environment gives them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from outrider.config.code import Code
from outrider.errors import UsageError
from outrider.nets.actor_critic import ActorCritic, Inputs
from outrider.nets.layers import Linear, with_torch_layers
from outrider.rollout.actors import NetworkActor
from outrider.runs.checkpoint import Checkpoint
from outrider.spaces.agents import STATE
from outrider.spaces.fields import MASK, Field
from outrider.spaces.reading import MisfitError, as_array, fits, part_of, read, wrong_shape
from outrider.spaces.spaces import Spaces
from outrider.system.atomic import as_path, staged
from outrider.types import Array, Arrays, PathLike

KEPT = "kept"  # the default of `state`
NEEDS_MASK = (
    "this agent was trained with action masks, and without one it takes illegal actions. Pass"
    " action_masks, true where an action is legal."
)
OTHER_BATCH = "state is not of this batch. Pass what predict gave, or None."


class Origin(NamedTuple):
    """The run that an agent is from, so that it can stand in for it."""

    path: Path
    checkpoint: Checkpoint  # whose weights the agent's own replace
    code: Code


class Agent:
    """Made by `outrider.load`. It applies the saved normalisation and action bounds itself.

    `evaluate`, `collect`, `export`, `publish` and `init_from` take it in the place of its run.

    Attributes:
        observation_space: That of `outrider.make_env`.
        action_space: Likewise.
        agents: In a game, the agents' names. The two spaces then join theirs.
    """

    def __init__(
        self,
        network: ActorCritic,
        spaces: Spaces,
        reward_unit: float,
        seed: int | None = None,
        origin: Origin | None = None,
        greedy: bool = False,
        is_live: bool = False,
    ) -> None:
        layers = network.named_modules()
        self._transposed = [f"{name}.weight" for name, each in layers if isinstance(each, Linear)]
        network = with_torch_layers(network, is_view=is_live)
        self._origin, self._greedy, self._layout = origin, greedy, _layout_of(network)
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self.agents = spaces.agents.names if spaces.agents else ()
        self._network, self._spaces, self._reward_unit = network, spaces, reward_unit
        self._actor = NetworkActor(network, np.random.default_rng(seed))
        self._states: dict[int, tuple[Array, ...] | None] = {}  # `predict`'s last, by agent

    @property
    def module(self) -> ActorCritic:
        """The network that `predict` runs: a `torch.nn.Module` to copy, edit or trace."""
        return self._network

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: Any = KEPT,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
        agent: str | None = None,
    ) -> tuple[Any, tuple[Array, ...] | None]:
        """The action for one observation or a batch, and the memory to pass in next time.

        As in training, gSDE keeps each row's noise for `policy.resample_every` calls, also across
        episodes. A batch of another size draws it anew.

        Args:
            observation: As the environment gives it, or with a batch axis first in each part.
                The parts in `env.critic_keys` may be left out.
            state: With memory or `frame_stack`, what the last call gave, or None to begin an
                episode. Left out, the agent keeps it itself, and then needs `episode_start`.
            episode_start: True where the observation is the first of its episode.
            deterministic: Take the most likely action rather than a sample. By default the agent
                acts as it was scored, so it samples unless its run had `eval.greedy`.
            action_masks: True where an action is legal. One in a Dict observation is found anyway.
            agent: In a game, the name of the agent that acts. Each has its own memory.
        """
        index, agents = 0, self._spaces.agents
        if agents:
            index, batch = agents.identify(agent, observation)
            if action_masks is None and isinstance(observation, dict):
                action_masks = observation.get(MASK)
            if action_masks is None and agents.needs_mask(index):
                raise UsageError(NEEDS_MASK)
            observation = agents.observation(index, observation, action_masks, batch)
            action_masks = None
        elif agent is not None:
            raise UsageError("this agent's environment has no other agents. Leave agent= out.")
        if isinstance(state, str):
            state = self._kept_state(self._states.get(index), episode_start)
        inputs, is_batch = self._inputs(observation, state, episode_start, action_masks)
        self._actor.greedy = self._greedy if deterministic is None else deterministic
        decision = self._actor.act(inputs.observations, inputs.starts[0], inputs.carry)
        rows, actions = decision.command.cpu().numpy(), self._spaces.actions
        kept = [
            inputs.observations[f.name] for f in self._spaces.fields if self._spaces.keeps_frames
        ]
        memory = tuple(tensor.cpu().numpy() for tensor in (decision.carry, *kept))
        self._states[index] = state = memory if kept or self._network.carry_size else None
        action = actions.decode(rows) if is_batch else actions.decode_each(rows)[0]
        return agents.action(index, action) if agents else action, state

    @torch.no_grad()
    def value(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        agent: str | None = None,
        game_state: Any = None,
    ) -> Any:
        """The task's expected discounted return: a float, or an array for a batch.

        The arguments are as for `predict`, but without `state` the observation is an episode's
        first. Reward scaling is undone, except for `sign`, which cannot be. A critic that
        learned with a game's `state()` needs that as `game_state`.
        """
        if agents := self._spaces.agents:
            index, batch = agents.identify(agent, observation)
            observation = agents.observation(index, observation, None, batch) | {STATE: game_state}
            if game_state is None and STATE in self._spaces.critic_keys:
                raise UsageError("this agent's critic reads the game's state(). Pass game_state.")
        inputs, is_batch = self._inputs(observation, state, episode_start, None, acts=False)
        values = self._network.values(inputs)[:, 0].cpu().numpy() * self._reward_unit
        return values if is_batch else float(values[0])

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the agent, with its weights as they are now, into one .safetensors file.

        The file stands for a run in `load`, `evaluate`, `export` and `init_from`. `force` replaces
        one that exists.
        """
        with staged(as_path(path), force) as file:
            file.write_bytes(origin_of(self).checkpoint.encode())

    def _kept_state(self, kept: Any, episode_start: Any) -> Any:
        if kept is not None and episode_start is None:
            raise UsageError(
                "this agent acts on earlier observations too, and cannot tell whether this one"
                " begins an episode. Pass episode_start=True after a reset and False otherwise, or"
                " pass the state that the last call gave."
            )
        return None if np.all(episode_start) else kept

    def _inputs(
        self, observation: Any, state: Any, episode_start: Any, masks: Any, acts: bool = True
    ) -> tuple[Inputs, bool]:
        spaces, (arrays, is_batch) = self._spaces, self._read(observation, acts)
        count = len(next(iter(arrays.values())))
        if masks is None and spaces.masked and isinstance(observation, dict):
            masks = observation.get(MASK)
        if masks is None and spaces.masked and acts:
            raise UsageError(NEEDS_MASK)
        if masks is not None and acts:
            arrays[MASK] = spaces.read_masks(masks, count)
            if len(spaces.actions.stuck(arrays[MASK])):
                raise UsageError("the action mask has no legal action. Always allow one.")
        starts = np.zeros((1, count), bool)
        starts[:] = False if episode_start is None else episode_start
        hidden = np.zeros((count, self._network.carry_size), np.float32)
        if state is not None and hidden.size:
            if np.shape(state[0]) != hidden.shape:
                raise UsageError(OTHER_BATCH)
            hidden[:] = state[0]
        if spaces.keeps_frames:
            arrays |= self._stacks(arrays, state, starts[0])
        observations = {name: self._tensor(array) for name, array in arrays.items()}
        return Inputs(observations, self._tensor(starts), self._tensor(hidden)), is_batch

    def _stacks(self, newest: Arrays, state: Any, starts: Array) -> Arrays:
        """Return each field's frame stack. An episode begins with its first frame repeated."""
        spaces, stacks = self._spaces, {}
        for i, field in enumerate(spaces.fields, start=1):
            frame = newest[field.name]
            stacks[field.name] = stack = np.concatenate([frame] * spaces.frame_stack, axis=1)
            if state is not None:
                if len(state) <= i or np.shape(state[i]) != stack.shape:
                    raise UsageError(OTHER_BATCH)
                stack[~starts, : -frame.shape[1]] = state[i][~starts, frame.shape[1] :]
        return stacks

    def _read(self, observation: Any, acts: bool) -> tuple[Arrays, bool]:
        """Return the fields as a batch, and whether they were given as one."""
        spaces, arrays = self._spaces, {}
        optional = [f for f in spaces.given_fields if acts and f.name in spaces.critic_keys]
        absent = [field for field in optional if _lacks(observation, field)]
        present = [field for field in spaces.given_fields if field not in absent]
        given = {field: as_array(field, part_of(observation, field)) for field in present}
        spaces.refuse_longer_tuples(observation)
        is_batch = _is_batch({field: array.shape for field, array in given.items()})
        for field, array in given.items():
            arrays[field.name] = read(field, array if is_batch else array[None])
            if (invalid := field.is_invalid(arrays[field.name])) is not None:
                raise UsageError(field.complaint(arrays[field.name][np.argmax(invalid)]))
        count = len(arrays[present[0].name])
        return arrays | {f.name: np.zeros((count, *f.shape), f.dtype) for f in absent}, is_batch

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._network.device)


def origin_of(agent: Agent) -> Origin:
    """Return the agent's run, with the agent's current weights in its checkpoint."""
    if (origin := agent._origin) is None:
        raise UsageError("this agent does not know its run. Make it with outrider.load.")
    if changed := dict(_layout_of(agent._network).items() ^ agent._layout.items()):
        raise UsageError(
            f"the agent's module has changed at {min(changed)}, and only its weights can be saved."
            " Keep its layers and their sizes, and make any pruning or parametrisation permanent."
        )
    weights = agent._network.state_dict()
    for name in agent._transposed:
        weights[name] = weights[name].T
    state = origin.checkpoint.trainer | {"network": weights}
    return origin._replace(checkpoint=replace(origin.checkpoint, trainer=state))


def _layout_of(network: ActorCritic) -> dict[str, object]:
    """Return the class of each layer and the shape of each parameter, by name."""
    classes: dict[str, object] = {name: type(layer) for name, layer in network.named_modules()}
    return classes | {name: weight.shape for name, weight in network.named_parameters()}


def _lacks(observation: Any, field: Field) -> bool:
    try:
        return part_of(observation, field) is None
    except MisfitError:
        return True


def _is_batch(shapes: dict[Field, tuple[int, ...]]) -> bool:
    """Return whether every part has a batch axis first, which may be of size 1."""
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) == 1 and all(
        shape and shape[1:] == field.declared for field, shape in shapes.items()
    ):
        return True
    if all(fits(field, shape) for field, shape in shapes.items()):
        return False
    for field, shape in shapes.items():
        is_many = len(shape) > len(field.declared) and fits(field, shape[1:])
        if not (is_many or fits(field, shape)):
            remedy = "outrider.make_env(run) gives the environment as the agent knows it."
            raise wrong_shape(field, shape, f"Give that or a batch of it; {remedy}")
    if len(lengths) > 1 or not all(fits(field, shape[1:]) for field, shape in shapes.items()):
        sizes = {field.name: shape for field, shape in shapes.items()}
        raise UsageError(
            f"the observation does not fit its space: its parts are batches of different sizes,"
            f" {sizes!s:.300}. Give one of each, or equally many."
        )
    return True
