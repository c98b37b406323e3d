"""Recording videos."""

import ctypes.util
import itertools
import json
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from helpers import assert_identical, assert_same_run, train
from PIL import Image
from toys import Match, Sprite

import outrider
from outrider.envs.finding import find_task
from outrider.settings.task import EnvSettings
from outrider.tools import video

NEEDS_EGL = pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="there is no EGL")


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


@pytest.mark.parametrize(
    "env",
    [
        "MiniGrid-Dynamic-Obstacles-5x5-v0",
        "ALE/Breakout-v5",
        "CrafterReward-v1",
        "CarRacing-v3",
        "LunarLander-v3",
        "CartPole-v1",
        "outrider/NoisyMaze-v0",
        pytest.param("Hopper-v5", marks=NEEDS_EGL),
    ],
)
def test_recording_never_changes_the_episode(env):
    task, played = find_task(EnvSettings(id=env, backend="gymnasium")), []
    for each in (task.make(), recorder := video.FrameRecorder(task.make(), task)):
        each.action_space.seed(0)
        steps = [each.reset(seed=3)[:1]]
        if env == "CrafterReward-v1":
            each.unwrapped.game._step = 200  # the night, whose noise is drawn from the world's dice
        steps += [each.step(each.action_space.sample())[:4] for _ in range(5)]
        played.append(steps)
        each.close()
    assert_identical(*played)
    assert len(recorder.frames) >= 2
    assert recorder.frames[0].shape[2] == 3 and recorder.frames[0].std() > 5


def test_eval_writes_mp4_and_gif_and_scores_as_without(command, monkeypatch):
    run = train(Sprite, bonus="count", epochs=1).dir
    scores = json.loads(command("eval", run, "--json")[1])
    assert json.loads(command("eval", run, "--json", "--video", "a.mp4")[1]) == scores
    plain = frames_of("a.mp4")
    assert (len(plain), plain[0].shape, plain[0].max() > 200) == (8, (320, 320, 3), True)
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    assert command("eval", run, "--video", "new/b.gif", "--overlay", "--render")[0] == 0
    with Image.open("new/b.gif") as gif:
        assert (gif.n_frames, gif.size) == (8, (560, 320))


def test_training_records_each_evaluation_and_is_otherwise_the_same():
    train("CartPole-v1", "plain", eval_every=128)
    train("CartPole-v1", "filmed", eval_every=128, **{"eval.video": True})
    assert sorted(e.name for e in Path("filmed/videos").iterdir()) == [
        "step-128.mp4",
        "step-192.mp4",
    ]
    assert_same_run("plain", "filmed")


def test_nothing_to_record_is_said_and_leaves_no_file(capsys):
    run = train(Match, eval_every=192, **{"eval.video": True})
    assert "no video: the environment has nothing to record" in capsys.readouterr().err
    with pytest.raises(outrider.UsageError, match=r"render\(\)"):
        outrider.evaluate(run, video="films/a.mp4")
    assert not [*itertools.chain(Path("films").iterdir(), Path("run/videos").iterdir())]


@pytest.mark.parametrize(
    "draw",
    [
        lambda t: np.ones((20, 20, 3)),
        lambda t: np.full((3, 20, 20), 255),
        lambda t: np.full((20 + t, 20 + t, 4), 255, np.uint8),
    ],
)
def test_any_picture_from_a_wrapper_is_recorded(draw):
    class Drawing(gym.Wrapper):
        def render(self):
            return draw(self.unwrapped.t)

    outrider.evaluate(train(lambda: Drawing(Match()), total_steps=1), 1, video="a.mp4")
    frames = np.array(frames_of("a.mp4"))
    assert (frames.shape, frames.min() > 240) == ((9, 320, 320, 3), True)


def test_a_failure_of_ffmpeg_or_of_the_environment_leaves_no_video(monkeypatch):
    run = train(Sprite, total_steps=1)
    monkeypatch.setitem(video.ENCODINGS, ".mp4", ("absent", "yuv420p", ""))
    with pytest.raises(outrider.UsageError, match="ffmpeg failed"):
        outrider.evaluate(run, video="a.mp4")
    monkeypatch.setattr(Sprite, "render", lambda _: Path("sprite.png").read_bytes())
    with pytest.raises(FileNotFoundError, match="sprite"):
        outrider.evaluate(run, video="a.gif")
    assert [each.name for each in Path().iterdir()] == ["run"]
