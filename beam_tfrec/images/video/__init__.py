"""Clips from a video file. `reader` decodes them, in a process that `helper` looks after.

`file` gives a video's packets, `timeline` says when its frames are shown, and `decoding` turns
packets into frames. `endings` notices a file that was cut short.
"""

EXTENSIONS = "mp4 m4v mov mkv webm avi mpg mpeg wmv flv 3gp ogv ts mts m2ts"
