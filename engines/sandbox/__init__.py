"""The steps from a file to a verified engine, run in a child process under limits."""
