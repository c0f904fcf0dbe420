"""Whether a new version takes over from the live one."""
