"""Benchmarks of training speed, against PyTorch and against workers that exchange nothing."""
