"""Timings of Polyad beside its peers. Run them with ``python -m benchmarks``."""
