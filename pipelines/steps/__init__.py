"""Resumable steps, each of which creates one directory atomically."""
