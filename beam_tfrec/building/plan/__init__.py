"""Gives each row its record, its split, its place in the order and its shard."""
