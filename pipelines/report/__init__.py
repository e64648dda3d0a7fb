"""Evaluation reports: results.json, tables, figures and an HTML page."""
