"""`inspect`: what a dataset or a set of TFRecord files holds, in words and pictures."""
