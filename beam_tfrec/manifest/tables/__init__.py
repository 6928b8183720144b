"""Tables: their formats, which column plays which part, and cells to rows."""
