"""Turning a rollout into gradient steps: advantages, minibatches, losses and phases."""
