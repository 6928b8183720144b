"""What earlier builds have left, and how much of it still holds."""
