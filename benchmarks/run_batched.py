"""The built-in batched task on Outrider or on rsl_rl, with the same network and work.

Usage: run_batched.py outrider|rsl_rl|rsl_rl-calm speed|learning SEED THREADS DEVICE

The task keeps the clock and the score, so both sides are measured in one way.
"""

import json
import runpy
import sys
import tempfile
import time
from collections import deque
from contextlib import redirect_stdout, suppress
from pathlib import Path

side, purpose, seed, threads, device = sys.argv[1:]
if side == "outrider":
    import outrider  # before torch, as its command does

import torch  # noqa: E402

NUM_ENVS, NUM_STEPS, MINIBATCHES, EPOCHS, HIDDEN = 1024, 24, 4, 5, [128, 128]
UNTIMED, TIMED = 3, 12 if device == "cpu" else 100  # updates
GOAL, WINDOW, MOST_UPDATES = (
    72,
    1024,
    100,
)  # a mean return, of so many episodes. The best is near 80
Hover = runpy.run_path(f"{Path(__file__).parents[1]}/src/outrider/envs/hover.py")["Hover"]


class Measured(BaseException):
    pass


class Timed(Hover):
    """Both sides begin a rollout every NUM_STEPS steps after their last reset."""

    def reset(self, **arguments):
        self.steps, self.marks = 0, []
        return super().reset(**arguments)

    def step(self, actions):
        if self.steps in (UNTIMED * NUM_STEPS, (UNTIMED + TIMED) * NUM_STEPS):
            actions.sum().item()  # waits for a GPU
            self.marks.append((time.perf_counter(), time.process_time()))
        if len(self.marks) == 2:
            speeds = (
                TIMED * NUM_STEPS * NUM_ENVS / (b - a) for a, b in zip(*self.marks, strict=True)
            )
            result.update(zip(("sps", "cpu_sps"), speeds, strict=True))
            raise Measured
        self.steps += 1
        return super().step(actions)


class Scored(Hover):
    """Every step counts, also those of a warm-up."""

    steps = 0

    def reset(self, **arguments):
        self.scores, self.recent = torch.zeros(NUM_ENVS, device=device), deque(maxlen=WINDOW)
        return super().reset(**arguments)

    def step(self, actions):
        _, rewards, terminated, truncated, _ = outcome = super().step(actions)
        scores, ended, self.steps = self.scores + rewards, terminated | truncated, self.steps + 1
        self.recent.extend(scores[ended].tolist())
        self.scores = scores * ~ended
        is_learned = sum(self.recent) >= GOAL * WINDOW
        if is_learned or self.steps >= MOST_UPDATES * NUM_STEPS:
            result["steps"] = self.steps * NUM_ENVS if is_learned else float("inf")
            raise Measured
        return outcome


def with_outrider(env, folder):
    """With the peer's network and optimiser, in the place of the default recipe's."""
    plain = {"network.activation": "tanh", "network.layer_norm": False, "policy.initial_std": 0.6}
    plain |= {"gamma": 0.99, "reward.gae_lambda": 0.95, "reward.value_lambda": "auto"}
    ppo = {"optimizer": "adam", "learning_rate": 3e-3, "ent_coef": 0.005, "max_grad_norm": 1.0}
    ppo |= {"advantages": "minibatch", "recompute_advantages": False, "bound_coef": 0}
    rollout = {"num_envs": NUM_ENVS, "num_steps": NUM_STEPS, "network.hidden": HIDDEN}
    update = {"minibatch_size": NUM_ENVS * NUM_STEPS // MINIBATCHES, "epochs": EPOCHS}
    machine = {"threads": threads, "device": device, "run_dir": folder, "quiet": True}
    outrider.train(
        env, preset="batched", seed=seed, ppo=ppo, **plain, **rollout, **update, **machine
    )


def with_rsl_rl(env, folder):
    """Its own defaults with normalised observations; or, calm, with Outrider's exploration."""
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Adapter:
        num_envs, num_actions, max_episode_length, cfg, device = NUM_ENVS, 2, 100, {}, env.device

        def get_observations(self):
            return TensorDict({"policy": env.state}, NUM_ENVS)

        def step(self, actions):
            _, rewards, terminated, truncated, _ = env.step(actions)
            extras = {"time_outs": truncated & ~terminated}
            return self.get_observations(), rewards, (terminated | truncated).long(), extras

    std, entropy = (0.6, 0.005) if side == "rsl_rl-calm" else (1.0, 0.01)
    model = {"hidden_dims": HIDDEN, "activation": "tanh", "obs_normalization": True}
    model["class_name"] = "MLPModel"
    work = {"num_learning_epochs": EPOCHS, "num_mini_batches": MINIBATCHES}
    config = {
        "num_steps_per_env": NUM_STEPS,
        "save_interval": 1000,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "entropy_coef": entropy, **work},
        "actor": model
        | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": std}},
        "critic": dict(model),
    }
    torch.set_num_threads(int(threads))
    torch.manual_seed(int(seed))
    env.reset(seed=int(seed))
    OnPolicyRunner(Adapter(), config, folder, device).learn(10**6)


result = {}
with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr), suppress(Measured):
    task = (Timed if purpose == "speed" else Scored)(NUM_ENVS, device)
    (with_outrider if side == "outrider" else with_rsl_rl)(task, folder)
print(json.dumps(result))
