"""Drivers for external tools and services."""
