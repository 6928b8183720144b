"""For a folder that is refused: the commands that could read it, tried and ranked."""
