"""Pieces of the plain TensorFlow program that `inspect` prints."""

from beam_tfrec.model import Extent

IMAGE_SHAPE = '[row["height"], row["width"], row["depth"]]'


def reshaped(name: str, samples: str, shape: str) -> list[str]:
    return [f"{name}_values = {samples}", f'row["{name}"] = tf.reshape({name}_values, {shape})']


def optional(name: str, feature: str) -> list[str]:
    return [f'# Only some records have a {name}: row["{feature}"] holds one or none.']


def samples(data: str, extent: Extent, is_raw: bool, dtype_feature: str) -> str:
    """An expression for the samples in the expression `data`."""
    dtypes, depth = extent.dtypes, extent.shape[2] if extent.shape and not is_raw else None

    def one(dtype: str) -> str:
        if is_raw:
            return f"tf.io.decode_raw({data}, tf.{dtype})"
        if dtype == "uint8" and depth != 4:
            return f'tf.io.decode_jpeg({data}, {depth or 0}, dct_method="INTEGER_ACCURATE")'
        return f"tf.io.decode_png({data}, {depth or 0}, tf.{dtype})"

    if len(dtypes) == 1:
        return one(dtypes[0])
    cases = (
        f'(tf.equal(row["{dtype_feature}"], "{dtype}"), lambda: tf.cast({one(dtype)}, tf.float64))'
        for dtype in dtypes
    )
    return f"tf.case([{', '.join(cases)}])"
