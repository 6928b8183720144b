"""A dataset over time: its lock, what it remembers, and its versions."""
