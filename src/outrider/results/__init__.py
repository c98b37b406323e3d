"""What is made from runs: reports, datasets, exports, publications, and sweeps of many."""
