"""The one listing of a folder, and how a name finds its image in it."""
