"""Benchmarks with many workers or a very large model."""
