"""Benchmarks. Run one with ``python -m tests.benchmarks.NAME``."""
