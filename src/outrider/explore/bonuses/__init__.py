"""Exploration bonuses. Nothing is imported here, so that settings can list them without torch."""

# Each name is also its file's. Beside it: its class, then any settings that only some bonuses read.
BONUSES = {
    "rnd": ("RND", "input_clip"),
    "noveld": ("NovelD", "input_clip"),
    "count": ("Count", "input_clip", "changes"),
    "e3b": ("E3B",),
    "icm": ("ICM",),
    "snd": ("SND", "input_clip"),
    "etd": ("ETD",),
}
PREDICTING = ("rnd", "noveld", "count", "icm", "snd")  # these fade as their predictor learns
WHICH_BONUS = "--bonus noveld, or e3b if observations are noisy"
