"""The tests. This is a package so that tests and benchmarks can import `tests.harness`."""
