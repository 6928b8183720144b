"""Leaves out the rows that --where, --exclude, --map-classes and the limits do not want.

Each acts as early as it can: `early` as rows are read, `exclusions` where they meet their keys,
and `late` and `limits` once they have their splits. None of them reads an image.
"""
