"""Benchmarks. docs/benchmarks.md says how to run each, and holds their results."""
