"""Readers of monolingual and parallel corpus formats."""
