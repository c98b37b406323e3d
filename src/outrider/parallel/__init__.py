"""Several workers on one run: synchronous ranks, or asynchronous workers on shared weights."""
