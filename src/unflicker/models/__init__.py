"""Model files: locating them, and reading their weights, vocabularies and language pairs."""
