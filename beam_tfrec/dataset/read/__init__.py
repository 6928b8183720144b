"""Reads a published dataset, for NumPy, TensorFlow and PyTorch.

`reader` and `split` are public. A split is a `corpus` of parts. `order` says which record comes
when, `feed` takes one worker's share of that, and `shard` reads it, perhaps through the `cache`,
and holds it to the version's `listing`. `passes` says which epoch a loader gives next.
"""
