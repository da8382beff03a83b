"""The speed benchmark. Run it with ``python -m tests.benchmarks.speed``."""
