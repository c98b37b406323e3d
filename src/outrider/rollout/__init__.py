"""Collecting experience: the frame buffer, the rollout that indexes it, the collector."""
