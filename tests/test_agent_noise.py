"""`predict` explores as training does."""

import numpy as np
from helpers import train
from toys import Aim

import outrider


def test_predict_holds_gsde_noise_as_training_does():
    policy = {"deviation": "gsde", "resample_every": 3, "initial_std": 0.1}
    agent, seen = outrider.load(train(Aim, policy=policy, total_steps=64), seed=0), np.ones((2, 1))
    answers = [agent.predict(seen, episode_start=[t == 1, False]) for t in range(7)]
    actions = np.array([action[:, 0] for action, _ in answers])
    assert (np.diff(actions, axis=0) != 0).tolist() == [[t % 3 == 2] * 2 for t in range(6)]
    assert (actions[:, 0] != actions[:, 1]).all()
    assert {state for _, state in answers} == {None}
    assert agent.predict(seen[0])[0] == agent.predict(seen[0])[0]
    assert agent.predict(seen[0])[0] != agent.predict(seen[0], deterministic=True)[0]
