"""Presets, files and flags, and how they combine into one `Config`."""
