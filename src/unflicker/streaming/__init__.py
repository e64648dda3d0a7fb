"""The captioner: from ASR events to translated captions, live or in simulation."""
