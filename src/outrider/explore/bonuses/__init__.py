"""Exploration bonuses. Nothing is imported here, so that settings can list them without torch."""

# Each name is also its file's. Beside it is its class.
BONUSES = {"tiling": "Tiling", "patches": "Patches", "rnd": "RND", "count": "Count"}
PREDICTING = ("rnd", "count")  # these fade as their predictor learns
