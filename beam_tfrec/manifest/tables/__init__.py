"""Tables: their formats, which column has which role, and how cells become rows."""
