"""Tiny games whose returns can be worked out by hand."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import outrider


class Script(AECEnv):
    """a moves twice, b leaves early, c joins late, and time runs out for a and c.

    An agent sees the number of moves so far. Move i pays a 1, b 10 and c 100 times 2^i.
    """

    metadata: ClassVar = {}
    possible_agents = ("a", "b", "c")
    ORDER, PAY = "aabacbca", dict(a=1, b=10, c=100)  # noqa: C408

    def observation_space(self, agent):
        return spaces.Box(0, 8, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [], "a"
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join("a")
        self.join("b")

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = {agent: self.PAY[agent] * 2**self.time for agent in self.agents}
        self._accumulate_rewards()
        self.time += 1
        if self.time == 3:
            self.join("c")
        if self.time == 6:
            self.terminations["b"] = True
        if self.time == 8:
            self.truncations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.ORDER[self.time % 8]
        self._deads_step_first()
        return None


class Signal(ParallelEnv):
    """A speaker sees one of two goals and says a word. A listener hears it, and steers."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    possible_agents = ("speaker", "listener")
    last = None  # of its own, and not the method of a turn-based game

    def __init__(self, fault=None):
        self.fault, self.pay, self.steps = fault, 1.0, 0

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "speaker" else spaces.Box(0, 1, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3) if agent == "speaker" else spaces.Box(-1, 1, (1,), np.float32)

    def state(self):
        return np.float32([self.goal, self.time])

    def render(self):
        return np.full((8, 8, 3), 50 * self.time, np.uint8)

    def reset(self, seed=None, options=None):
        self.goal, self.time = int(np.random.default_rng(seed).integers(2)), 0
        self.agents = [*self.possible_agents]
        return {"speaker": self.goal, "listener": np.zeros(3, np.float32)}, {}

    def step(self, actions):
        self.time, self.steps = self.time + 1, self.steps + 1
        seen = {"speaker": self.goal, "listener": np.eye(3, dtype=np.float32)[actions["speaker"]]}
        reward = self.pay * (self.time > 1) * ((actions["listener"][0] > 0) == self.goal)
        rewards, ends = (dict.fromkeys(self.agents, x) for x in (reward, self.time == 3))
        outcome = seen, rewards, ends, dict.fromkeys(self.agents, False), {}
        self.agents = [] if self.time == 3 else self.agents
        if self.fault and self.steps > 250:
            self.fault(self, *outcome)
        return outcome


class Haggle(AECEnv):
    """A seller names prices for ever, and the buyer pays each. Only the buyer has a mask."""

    metadata: ClassVar = {}
    possible_agents = ("seller", "buyer")

    def __init__(self, forgets=None, final=0):
        self.forgets, self.final = forgets, final

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Box(1, 2, (1,), np.float32) if agent == "seller" else spaces.Discrete(2)

    def observe(self, agent):
        return self.final if agent == "seller" and self.time == 3 else 0

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [*self.possible_agents], "seller"
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {"seller": {}, "buyer": {"action_mask": np.int8([0, 1])}}
        if self.forgets:
            del getattr(self, self.forgets)["buyer"]

    def step(self, action):
        self.time += 1
        self._cumulative_rewards[self.agent_selection] = 0
        if self.agent_selection == "buyer":
            assert action == 1
            self._cumulative_rewards = {"seller": 1, "buyer": -1}
        self.agent_selection = self.agents[self.time % 2]


class RockPaperScissors(outrider.CompiledEnv):
    """A win with rock counts double, so the equilibrium is 1/4 rock, 1/2 paper and 1/4 scissors."""

    possible_agents = ("left", "right")
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)
    state_size = 2  # whose turn it is, and the left's choice
    payoff = np.array([[0.0, -1, 2], [1, 0, -1], [-2, 1, 0]])

    @staticmethod
    def reset_state(state, rng):
        pass

    def step_state(self, state, action, rng):
        if state[0] == 0:
            state[0], state[1] = 1, action
            return 0.0, False
        return self.payoff[action, int(state[1])], True

    @staticmethod
    def observe(state, out):
        pass

    @staticmethod
    def current_agent(state):
        return int(state[0])

    @staticmethod
    def share_reward(state, out):
        out[0] = -out[1]
