"""Collecting experience: the observation pool, the rollout that indexes it, the collector."""
