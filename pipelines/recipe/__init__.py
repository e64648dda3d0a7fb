"""The recipe of a run: its YAML file and its schema."""
