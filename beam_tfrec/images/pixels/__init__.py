"""Changes to decoded pixels: types, channels, resizing, combining and tiling."""
