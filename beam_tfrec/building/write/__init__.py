"""Makes the records of one shard, or finds them again, and streams them to storage."""
