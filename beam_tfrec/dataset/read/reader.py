"""Reads a published dataset with neither Beam nor TensorFlow."""

from beam_tfrec.dataset.read.cache import Cache
from beam_tfrec.dataset.read.corpus import Component, Corpus
from beam_tfrec.dataset.read.split import Split
from beam_tfrec.dataset_format.metadata import Version, open_version
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.model import Values
from beam_tfrec.storage import paths


def open_dataset(
    path: paths.PathLike, *, cache: paths.PathLike | None = None, cache_bytes: int | None = None
) -> "Dataset":
    """Opens a dataset for reading. It needs neither TensorFlow nor Beam.

    The version is chosen once: a later build does not change what the result reads.

    Args:
        path: A dataset's folder, which stands for its published version, or one version's folder.
        cache: A local folder that keeps what has been read, for all the processes of this host.
        cache_bytes: The most that the cache may hold. The default is half of the room on its disk.

    Returns:
        A `Dataset`, whose `split` method gives the records.

    Raises:
        DataError: The dataset's metadata is damaged.
        UsageError: `path` is not a dataset, or `cache_bytes` is given without `cache`.
        RunError: Storage failed.

    Examples:
        >>> dataset = beam_tfrec.open_dataset("out")
        >>> record = dataset.split("train")[0]
        >>> print(record["key"], record["image"].shape)
    """
    if cache is None and cache_bytes is not None:
        raise UsageError(
            "cache_bytes limits the size of a cache. Give the cache's folder too, as "
            "cache='/scratch'."
        )
    return Dataset(open_version(path), None if cache is None else Cache(cache, cache_bytes))


class Dataset:
    """One version of a dataset: its splits and its classes. Get it from `open_dataset`.

    Examples:
        >>> dataset = beam_tfrec.open_dataset("out")
        >>> print(dataset.version, dataset.splits, dataset.classes)
    """

    def __init__(self, version: Version, cache: Cache | None = None) -> None:
        self._version, self._cache = version, cache
        self._reader = RecordReader(version.metadata.schema)

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._version, self._cache)

    def __repr__(self) -> str:
        return f"Dataset({self.path!r})"

    @property
    def path(self) -> str:
        """The version's folder."""
        return self._version.folder

    @property
    def version(self) -> str:
        """The version's name, such as "v000001"."""
        return self._version.metadata.version

    @property
    def splits(self) -> list[str]:
        """The names of the splits."""
        return list(self._version.metadata.splits)

    @property
    def classes(self) -> list[str]:
        """The names of text labels, by id."""
        return list(self._version.metadata.classes)

    @property
    def categories(self) -> dict[int, str]:
        """The names of the classes in `box_labels`, by id."""
        return self._version.metadata.category_names

    @property
    def class_weights(self) -> dict[int, float]:
        """The `class_weights` of the split `train`, or of all splits if none has that name."""
        return self.split(
            "train" if "train" in self.splits else "+".join(self.splits)
        ).class_weights

    def decode(self, record: bytes) -> Values:
        """Decodes the stored bytes of one record, such as those from an ArrayRecord export.

        Args:
            record: The serialized record. It must come from this version.

        Returns:
            The dict of NumPy values that a split gives for that record.

        Examples:
            >>> shard = dataset.split("train").files[0]
            >>> records = [dataset.decode(stored) for stored in beam_tfrec.read_records(shard)]
        """
        return self._reader.decode(record)

    def split(self, name: str) -> Split:
        """Gives the records of one split, or of several as one.

        Args:
            name: A split's name, or several joined by plus signs, as in "f0+f1+f2".

        Returns:
            A `Split`.

        Raises:
            UsageError: The dataset has no such split, or one is named twice.

        Examples:
            >>> train = dataset.split("train")
            >>> everything = dataset.split("+".join(dataset.splits))
        """
        names = split_names(self._version, name)
        metadata = self._version.metadata
        parts = [Component(self._version, split_name, self._cache) for split_name in names]
        return Split(Corpus(parts, metadata.schema, metadata.classes, metadata.category_names))


def split_names(version: Version, joined: str) -> list[str]:
    known, names = list(version.metadata.splits), [name.strip() for name in str(joined).split("+")]
    for name in names:
        if name not in known:
            raise UsageError(
                f"{version.folder} has no split {quoted(name)}, only {', '.join(known)}."
                f"{suggest(name, known)}"
            )
        if names.count(name) > 1:
            raise UsageError(
                f"{quoted(joined)} has {name} twice. To repeat a split, give it a weight in mix."
            )
    return names
