"""The objects in an image: boxes with their classes, masks and keypoints."""
