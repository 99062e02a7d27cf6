"""Benchmarks at equal accuracy: `pytest bench/`, and the race, curves and sweep modules."""
