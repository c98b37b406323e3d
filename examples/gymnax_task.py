"""Train on a JAX environment, through gymnax's vector wrapper. It needs `pip install gymnax`."""

import gymnax
from gymnax.wrappers.gym import GymnaxToVectorGymWrapper

import outrider


def make(num_envs, name="CartPole-v1"):
    env, params = gymnax.make(name)
    return GymnaxToVectorGymWrapper(env, num_envs, params)


if __name__ == "__main__":
    outrider.train(make, total_steps=100_000)
