"""Reads a published dataset, for NumPy, TensorFlow and PyTorch.

`reader` and `split` are public. The records of a split are a `corpus`, which has one component for
each stored split. `order` says which record comes when, and `feed` takes one worker's share of that
order. `shard` reads the records, perhaps through the `cache`, and checks each against the version's
`listing`. `passes` says which epoch a loader gives next.
"""
