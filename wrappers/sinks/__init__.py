"""Caption sinks: Zoom, Teams, YouTube and OBS."""
