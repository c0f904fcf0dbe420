"""Inference straight from the socket. Going through ASGI would halve its rate."""
