"""A record's label: a class, several classes, or a number."""
