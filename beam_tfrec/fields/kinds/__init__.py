"""The members of the field seam: one module or folder for each kind of value in a record."""
