"""Benchmarks the native decoder against baseline engines."""
