"""Clips from a video file. `reader` decodes them, in a process that `helper` looks after."""

EXTENSIONS = "mp4 m4v mov mkv webm avi mpg mpeg wmv flv 3gp ogv ts mts m2ts"
