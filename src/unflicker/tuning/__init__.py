"""Search for the best policy under a constraint on lag or flicker."""
