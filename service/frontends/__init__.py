"""The ways into the server. Each maps errors to its own codes."""
