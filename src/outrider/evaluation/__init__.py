"""Scoring an agent, during training and after it."""
