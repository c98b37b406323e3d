"""The machine: signals, child processes, CPUs, ranks, files and random streams."""
