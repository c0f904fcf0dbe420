"""What outlives the process: versions, their files, and what was built from them."""
