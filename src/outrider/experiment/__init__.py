"""One way down: a request, a plan with its resolved config, the objects, and the run."""
