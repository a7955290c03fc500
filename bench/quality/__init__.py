"""Benchmarks of the accuracy or loss that a trained model reaches."""
