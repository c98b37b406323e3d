"""A user's code between updates: what it is, what it is handed, and how a run calls it."""
