"""A published dataset: reading it, checking it, its side files, and its upkeep."""
