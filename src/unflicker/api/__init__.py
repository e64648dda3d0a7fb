"""The public `load` function and `Model` class."""
