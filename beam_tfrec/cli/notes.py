"""What each of a build's `conversions` means, as the end of a sentence about some records."""

NOTES = {
    "alpha_dropped": "had transparency, which was dropped (--channels rgba or --background)",
    "color_dropped": "had colour, which was dropped (--channels rgb)",
    "band_dropped": "had a fourth band, which was dropped (--channels keep)",
    "bits_dropped": "had more than 8 bits a sample, and kept the highest 8 (--dtype keep)",
    "precision_lost": "had values that float32 rounds (--dtype keep)",
    "cmyk": "were CMYK, and became RGB without a colour profile",
    "first_frame": "had several pages or frames, of which the first is stored",
    "unchecked_jpeg": "had odd JPEG headers, so only a cut would have been noticed",
    "reencoded": "could not stay as they were, and became PNG (--image-encoding jpeg is smaller)",
    "dicom": "were DICOM, of which only the pixels are stored",
    "rescaled": "had a DICOM rescale, which was applied",
    "inverted": "were MONOCHROME1, and were inverted so that white is highest",
    "windowed": "had their values spread by --dicom-window",
    "position_removed": "had a GPS position, which was cut out (--keep-exif)",
    "heic": "were HEIC",
    "no_mask": "have no mask",
    "bad_box": "had boxes that are empty, outside the image or of no category; those were left out",
    "box_clipped": "had boxes that reach past the image, and were clipped",
    "box_cropped_out": "lost boxes to the crop (--resize pad:HxW keeps them)",
    "keypoint_outside": "had keypoints outside the stored image, which became unlabelled",
    "taken_as_upright": "have an EXIF turn, and their objects were taken as drawn on the upright "
    "picture (--annotated-on unturned)",
    "new_jpeg": "could not stay as they were, and became new JPEGs",
    "png": "are stored as PNG",
}
