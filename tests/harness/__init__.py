"""Support code that the Python tests and the benchmarks share."""
