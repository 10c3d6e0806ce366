"""The papers' experiments as one grid: running it, and checking what is committed."""
