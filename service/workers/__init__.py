"""Several serving processes on one port, and the supervisor that makes them one server."""
