"""Exploration bonuses. Nothing is imported here, so that settings can list them without torch."""

# Each name is also its file's. Beside it: its class, then any settings that only some bonuses read.
BONUSES = {
    "tiling": ("Tiling",),
    "patches": ("Patches",),
    "rnd": ("RND", "input_clip"),
    "noveld": ("NovelD", "input_clip"),
    "count": ("Count", "input_clip", "changes"),
    "e3b": ("E3B",),
    "snd": ("SND", "input_clip"),
}
PREDICTING = ("rnd", "noveld", "count", "snd")  # these fade as their predictor learns
