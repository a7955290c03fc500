"""Benchmarks of training across regions."""
