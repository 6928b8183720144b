"""What a dataset is on disk: the names of its files, dataset.json, row tables and their hashes."""
