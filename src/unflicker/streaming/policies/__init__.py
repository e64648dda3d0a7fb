"""Display policies, which decide how much of each translation is displayed."""
