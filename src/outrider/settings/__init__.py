"""The sections of settings, as fields that describe themselves. Nothing here imports torch."""
