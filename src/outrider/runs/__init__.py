"""The run directory and what goes into it: checkpoints, logs, scores and progress."""
