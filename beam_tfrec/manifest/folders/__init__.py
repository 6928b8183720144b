"""Folders: one survey, the layouts that claim its files, and a verdict on what is left."""
