"""Make the README's picture from a run of `montezuma-scout`: the best of its first few games."""

import sys
from pathlib import Path

import torch
from PIL import Image

import outrider

PICTURE = Path(__file__).parent.parent / "docs" / "plots" / "montezuma.gif"
GAMES, STEPS, LINGER = 5, 800, 20
MILLISECONDS = 40


def play(agent, env, seed):
    """Its score, and its screens until just after the last reward."""
    (observation, _), state = env.reset(seed=seed), None
    screens, score, rewarded_at = [], 0, 0
    for t in range(STEPS):
        screens.append(env.get_wrapper_attr("ale").getScreenRGB())
        action, state = agent.predict(observation, state=state, deterministic=False)
        observation, reward, terminated, truncated, _ = env.step(action)
        score, rewarded_at = score + reward, t if reward else rewarded_at
        if terminated or truncated:
            break
    return score, screens[: rewarded_at + LINGER]


if __name__ == "__main__":
    torch.manual_seed(0)
    agent, env = outrider.load(sys.argv[1]), outrider.make_env(sys.argv[1])
    games = [play(agent, env, seed) for seed in range(GAMES)]
    _, screens = max(games, key=lambda game: (game[0], -len(game[1])))
    first, *rest = (Image.fromarray(each.repeat(2, axis=1)) for each in screens)  # wide pixels
    first.save(PICTURE, save_all=True, append_images=rest, duration=MILLISECONDS, loop=0)
    print([(score, len(screens)) for score, screens in games])
