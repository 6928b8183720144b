"""The beam-tfrec command: parse, call, print."""
