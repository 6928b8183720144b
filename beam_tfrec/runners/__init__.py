"""Choosing, starting and watching a Beam runner."""

import logging

# As it loads, Beam warns on the root logger of cloud libraries that we do not need, and so
# installs a root handler in the user's program.
_silent = logging.NullHandler()
logging.root.addHandler(_silent)
try:
    import apache_beam  # noqa: F401
finally:
    logging.root.removeHandler(_silent)
