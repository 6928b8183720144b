"""One input, many records.

A row's records must be counted, and have their keys, before any can be given a place in a shard.
So they are made first, and staged in files that are like any other unpublished shard. A later build
reuses them as it does those. Only their entries cross the shuffle.

An ordinary record takes the same way if it is costly to make: see `costly`.
"""
