"""Inference straight from the socket. ASGI's task, events and two writes would halve its rate."""
