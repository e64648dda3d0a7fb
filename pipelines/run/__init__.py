"""The steps of a run, from cleaning the corpus to the report, and their directories."""
