"""Benchmarks by topic. Run one from the repository's root with `python -m bench.TOPIC.NAME`."""
