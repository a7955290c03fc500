"""Code that several benchmarks share and that no test needs."""
