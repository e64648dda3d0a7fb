"""The caption server: HTTP and WebSocket API, operator page and viewer page."""
