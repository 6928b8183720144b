"""The file formats of tables: one module for each."""
