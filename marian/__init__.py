"""The Marian driver: locating the binary, presets, training and decoding."""
