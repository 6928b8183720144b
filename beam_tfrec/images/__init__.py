"""Bytes of an image file to an upright height x width x depth array, and back."""
