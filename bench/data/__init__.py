"""Benchmarks of loading data."""
