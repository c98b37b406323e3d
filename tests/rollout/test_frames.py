"""The observation pool."""

import numpy as np
import torch
from helpers import plan
from toys import Match

from outrider.rollout.frames import FrameBuffer


def test_the_pool_keeps_each_frame_once_and_grows():
    pool = FrameBuffer(plan(Match).task.spaces().fields, 1, 2, torch.device("cpu"))
    frames = np.eye(3, dtype=np.float32)
    assert pool.add({"observation": frames[[1, 1, 0]]}).tolist() == [0, 0, 1]
    assert pool.add({"observation": frames[[2, 1, 2]]}).tolist() == [2, 0, 2]
    assert pool.frames(np.arange(len(pool)))["observation"].argmax(1).tolist() == [1, 0, 2]
