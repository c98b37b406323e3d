"""Reward streams, and one file for each exploration bonus."""
