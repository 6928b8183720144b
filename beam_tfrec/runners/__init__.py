"""Choosing, starting and watching a Beam runner."""
