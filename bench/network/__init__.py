"""Benchmarks of the traffic that a job causes, and of slow or distant links."""
