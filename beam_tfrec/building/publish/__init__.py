"""Decides whether there is a new version, reads it back, and moves the pointer."""
