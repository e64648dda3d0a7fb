"""Parameter sweeps, and adapters for external simulation tools."""
