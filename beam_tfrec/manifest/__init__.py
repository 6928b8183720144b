"""Manifests to rows, in three steps that a runner can spread over workers.

`find` turns the arguments into files and folders, `scan` cuts one of those into parts in a single
quick pass, and `parse` turns a part into rows.
"""
