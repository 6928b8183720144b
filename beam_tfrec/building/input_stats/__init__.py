"""What must be known of all the rows before any record is made: classes, columns and stamps."""
