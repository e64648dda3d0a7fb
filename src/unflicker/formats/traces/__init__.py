"""Trace formats of simultaneous translation systems: unflicker's and those of other tools."""
