"""The output formats of ASR systems."""
