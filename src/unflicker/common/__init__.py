"""Errors, limits, atomic writes, devices and subprocesses, which every package uses."""
