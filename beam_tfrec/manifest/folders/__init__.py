"""Folders: one listing, the layouts that claim its files, and a verdict on the files left over."""
