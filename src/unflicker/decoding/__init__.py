"""The protocol that every translation engine implements, and text translation on top of it."""
