"""What the decoders share, and the longer parts of the TIFF and DICOM decoders."""
