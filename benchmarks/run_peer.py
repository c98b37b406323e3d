"""One workload on Stable-Baselines3, sb3-contrib or SBX, set up as their documentation has it.

Usage: run_peer.py WORKLOAD THREADS
"""

import os
import sys
import time

from workloads import WORKLOADS, report

workload, threads = WORKLOADS[sys.argv[1]], int(sys.argv[2])
if threads == 1:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import torch  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_atari_env, make_vec_env  # noqa: E402
from stable_baselines3.common.preprocessing import get_flattened_obs_dim  # noqa: E402
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack  # noqa: E402
from torch import nn  # noqa: E402


class GridCNN(BaseFeaturesExtractor):
    """Outrider's grid network: one-hot cells, two 2×2 convolutions, 128 units with LayerNorm."""

    def __init__(self, space):
        super().__init__(space, features_dim=128)
        convs = [nn.Conv2d(21, 16, 2), nn.ReLU(), nn.Conv2d(16, 32, 2), nn.ReLU(), nn.Flatten()]
        self.layers = nn.Sequential(*convs, nn.Linear(800, 128), nn.LayerNorm(128), nn.ReLU())
        self.offsets = torch.tensor([0, 11, 17]).view(1, 3, 1, 1)

    def forward(self, cells):
        hot = torch.zeros(len(cells), 21, 7, 7).scatter_(1, cells.long() + self.offsets, 1.0)
        return self.layers(hot)


class MLP(BaseFeaturesExtractor):
    """The layers that come before Outrider's LSTM."""

    def __init__(self, space):
        super().__init__(space, features_dim=64)
        first = nn.Linear(get_flattened_obs_dim(space), 64)
        self.layers = nn.Sequential(nn.Flatten(), first, nn.Tanh(), nn.Linear(64, 64), nn.Tanh())

    def forward(self, observations):
        return self.layers(observations)


class Marks(BaseCallback):
    def __init__(self):
        super().__init__()
        self.times = []

    def _on_rollout_start(self):
        self.times.append((time.time(), self.model.num_timesteps))

    _on_training_end = _on_rollout_start

    def _on_step(self):
        return True


def environments_and_policy():
    if workload.peer == "sb3-contrib":
        options = {"features_extractor_class": MLP, "share_features_extractor": False}
        options |= {"lstm_hidden_size": 64, "net_arch": []}
        return make_vec_env(workload.env, workload.num_envs, seed=0), "MlpLstmPolicy", options
    if workload.network == "mlp":
        return make_vec_env(workload.env, workload.num_envs, seed=0), "MlpPolicy", {}
    if workload.network == "grid":
        from minigrid.wrappers import ImgObsWrapper

        envs = make_vec_env(workload.env, workload.num_envs, seed=0, wrapper_class=ImgObsWrapper)
        options = {"features_extractor_class": GridCNN, "normalize_images": False, "net_arch": []}
        return envs, "CnnPolicy", options
    import ale_py  # noqa: F401 (registers the games)

    envs = make_atari_env(workload.env, workload.num_envs, seed=0, env_kwargs={"frameskip": 1})
    return VecFrameStack(envs, 4), "CnnPolicy", {}


if workload.peer == "sbx":
    from sbx import PPO
elif workload.peer == "sb3-contrib":
    from sb3_contrib import RecurrentPPO as PPO  # noqa: N814
else:
    from stable_baselines3 import PPO

torch.set_num_threads(threads)
envs, policy, policy_options = environments_and_policy()
model = PPO(
    policy,
    envs,
    n_steps=workload.num_steps,
    batch_size=workload.minibatch_size,
    n_epochs=workload.epochs,
    policy_kwargs=policy_options,
    device="cpu",
    seed=0,
)
marks = Marks()
model.learn((workload.untimed + workload.timed) * workload.rollout, callback=marks)
report(marks.times, workload.untimed * workload.rollout)
