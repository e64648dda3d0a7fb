"""Erasure, latency, stall and quality metrics, and bootstrap resampling."""
