"""Which column has which role: path, label, split and so on."""
