"""Recipes, resumable steps, distillation, the report and the benchmark."""
