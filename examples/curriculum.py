"""A curriculum. Random play never opens a lock of 12 pins, so it starts at 2 and grows."""

import gymnasium as gym

import outrider

PINS = 12


class Lock(gym.Env):
    """Press the right one of four keys for each pin. A wrong one ends the episode."""

    observation_space = gym.spaces.Discrete(PINS + 1)
    action_space = gym.spaces.Discrete(4)
    pins = PINS  # evaluation keeps this

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.pins
        return self.left, {}

    def step(self, action):
        is_right = action == self.left**3 % 7 % 4
        self.left -= int(is_right)
        is_open = self.left == 0
        return self.left, float(is_open), is_open or not is_right, False, {"is_success": is_open}


class Curriculum(outrider.Callback):
    def __init__(self, threshold=0.8):
        self.threshold = threshold

    def on_start(self, training):
        training.envs.set_attr("pins", 2)

    def on_update(self, training):
        pins = training.envs.get_attr("pins")[0]
        training.log("pins", pins)
        if training.metrics.get("episode/success_rate", 0) > self.threshold:
            training.envs.set_attr("pins", min(pins + 1, PINS))


if __name__ == "__main__":
    goal = {"every": 10_000, "stop_at_return": 0.9}
    outrider.train(Lock, callback=Curriculum(0.6), num_steps=64, total_steps=100_000, eval=goal)
