"""Benchmarks with killed processes, broken connections and slow workers."""
