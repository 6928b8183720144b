"""Manifests to rows, in three steps that a runner can spread over workers.

`find.find` turns the arguments into files, and explains each folder. `find.scan` cuts a file into
chunks in a single quick pass. A chunk's `parse` gives its rows.
"""
