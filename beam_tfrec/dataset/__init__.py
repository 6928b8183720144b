"""A dataset on storage: its layout, its records, and reading and checking them."""
