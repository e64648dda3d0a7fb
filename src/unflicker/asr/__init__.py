"""Automatic speech recognition: audio sources, VAD, and streaming transcription with Whisper."""
