"""Benchmarks that compare the planner's predictions with real runs."""
