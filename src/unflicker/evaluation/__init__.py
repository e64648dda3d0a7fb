"""Scores a trace for erasure, latency and quality."""
