"""PPO (Schulman et al. 2017) in one file of torch and Gymnasium: python examples/ppo.py

It does not import Outrider, but a test shows that Outrider's trainer makes the same update.
In the shapes below, a rollout has T steps of N environments.
"""

from collections import deque
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

ENV_ID = "CartPole-v1"  # or any other with float32 vector observations and discrete actions
SOLVED, MAX_STEPS, SEED = 475, 500_000, 0
NUM_ENVS, NUM_STEPS = 32, 32  # N and T
EPOCHS, MINIBATCH_SIZE = 4, 256
LEARNING_RATE, ADAM_EPSILON, MAX_GRAD_NORM = 3e-3, 1e-5, 0.5
GAMMA, GAE_LAMBDA = 0.98, 0.8
CLIP, VALUE_COEF, ENT_COEF = 0.2, 0.5, 0.01


class ActorCritic(nn.Module):
    """Two separate networks: the policy π(a|s) and the value function V(s)."""

    def __init__(self, obs_size: int, num_actions: int) -> None:
        super().__init__()
        self.actor = mlp(obs_size, num_actions, gain=0.01)  # the first policy is almost uniform
        self.critic = mlp(obs_size, 1, gain=1.0)

    def policy(self, obs: Tensor) -> Categorical:
        return Categorical(logits=self.actor(obs))

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs).squeeze(-1)


def mlp(inputs: int, outputs: int, gain: float) -> nn.Sequential:
    """Return a network of two tanh layers with orthogonal weights. `gain` scales its output."""
    first, second, last = nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)
    for layer in (first, second, last):
        nn.init.orthogonal_(layer.weight, gain if layer is last else 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), last)


class Rollout(NamedTuple):
    """Transitions. Each field is [T, N], and the observations are [T, N, obs_size]."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    next_obs: Tensor  # at an episode's end, its final observation and not the next one's first
    terminated: Tensor
    dones: Tensor  # terminated or truncated


def make_envs(env_id: str) -> gym.vector.VectorEnv:
    """Return N environments that reset in the same step in which an episode ends.

    By default, Gymnasium spends the next step on the reset. That step ignores its action and
    is no transition, so it must not be trained on.
    """
    options = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    return gym.make_vec(env_id, NUM_ENVS, vectorization_mode="sync", vector_kwargs=options)


@torch.no_grad()
def collect(
    network: ActorCritic, envs: gym.vector.VectorEnv, obs: np.ndarray
) -> tuple[Rollout, np.ndarray]:
    """Run the policy for T steps from `obs`. Return the rollout, and where the next one starts."""
    steps = []
    for _ in range(NUM_STEPS):
        policy = network.policy(torch.as_tensor(obs))
        actions = policy.sample()
        new_obs, rewards, terminated, truncated, info = envs.step(actions.numpy())
        next_obs, dones = new_obs.copy(), terminated | truncated
        for i in np.flatnonzero(dones):
            next_obs[i] = info["final_obs"][i]
        log_probs, rewards = policy.log_prob(actions), rewards.astype(np.float32)
        step = obs, actions, log_probs, rewards, next_obs, terminated, dones
        steps.append([torch.as_tensor(field) for field in step])
        obs = new_obs
    return Rollout(*map(torch.stack, zip(*steps, strict=True))), obs


@torch.no_grad()
def estimate_advantages(network: ActorCritic, rollout: Rollout) -> tuple[Tensor, Tensor]:
    """Return the advantages and the critic's targets by GAE (equations 11 and 12), each [T, N].

    δ_t = r_t + γ·V(s_t+1) - V(s_t), and A_t = δ_t + γ·λ·A_t+1 within an episode.
    """
    values = network.value(rollout.obs)
    # Nothing follows a termination. A truncated episode could have gone on, so it bootstraps.
    next_values = network.value(rollout.next_obs) * ~rollout.terminated
    deltas = rollout.rewards + GAMMA * next_values - values
    advantages = deltas.clone()
    for t in reversed(range(len(deltas) - 1)):
        advantages[t] += GAMMA * GAE_LAMBDA * ~rollout.dones[t] * advantages[t + 1]
    return advantages, advantages + values


def ppo_loss(
    network: ActorCritic,
    obs: Tensor,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    returns: Tensor,
) -> Tensor:
    """Return -L_clip + c₁·L_value - c₂·entropy for one minibatch (equations 7 and 9)."""
    policy = network.policy(obs)
    ratio = (policy.log_prob(actions) - old_log_probs).exp()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    surrogate = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    value_error = (network.value(obs) - returns).square()
    return (-surrogate + VALUE_COEF * value_error - ENT_COEF * policy.entropy()).mean()


def update(
    network: ActorCritic, adam: torch.optim.Adam, rollout: Rollout, rng: np.random.Generator
) -> None:
    """Train on a rollout for several epochs, with one gradient step for each minibatch."""
    advantages, returns = estimate_advantages(network, rollout)
    fields = rollout.obs, rollout.actions, rollout.log_probs, advantages, returns
    batch = [field.flatten(0, 1) for field in fields]
    for _ in range(EPOCHS):
        order = torch.as_tensor(rng.permutation(advantages.numel()))
        for indices in order.split(MINIBATCH_SIZE):
            adam.zero_grad()
            ppo_loss(network, *(field[indices] for field in batch)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRAD_NORM)
            adam.step()


def main() -> None:
    """Train until the last 100 episodes average a return of SOLVED."""
    torch.manual_seed(SEED)
    rng, envs = np.random.default_rng(SEED), make_envs(ENV_ID)
    network = ActorCritic(envs.single_observation_space.shape[0], envs.single_action_space.n)
    adam = torch.optim.Adam(network.parameters(), LEARNING_RATE, eps=ADAM_EPSILON)
    obs, _ = envs.reset(seed=SEED)
    totals, scores = torch.zeros(NUM_ENVS), deque(maxlen=100)  # returns: so far, and at the end
    for step in range(NUM_ENVS * NUM_STEPS, MAX_STEPS + 1, NUM_ENVS * NUM_STEPS):
        rollout, obs = collect(network, envs, obs)
        update(network, adam, rollout, rng)
        for rewards, done in zip(rollout.rewards, rollout.dones, strict=True):
            totals += rewards
            scores.extend(totals[done].tolist())
            totals[done] = 0
        if len(scores) == scores.maxlen:
            print(f"step {step:,}: mean return {np.mean(scores):.1f}")
            if np.mean(scores) >= SOLVED:
                break
    envs.close()


if __name__ == "__main__":
    torch.set_num_threads(1)  # more threads only slow down networks this small
    main()
