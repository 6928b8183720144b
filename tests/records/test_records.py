import contextlib
import gzip
import io
import random
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from beam_tfrec import DataError, read_records
from beam_tfrec.records import example, framing, wire
from beam_tfrec.records.compression import detect
from beam_tfrec.records.files import RecordCursor, RecordWriter
from tests.support.data import put

COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}


def written(payloads, compression="none"):
    writer = RecordWriter(file := io.BytesIO(), compression)
    for pieces in payloads:
        writer.write(pieces if isinstance(pieces, list) else [pieces])
    writer.finish()
    return file.getvalue()


def random_payloads(rng):
    return [
        rng.randbytes(rng.choice([0, 1, 127, 128, 5000, 40_000])) for _ in range(rng.randint(1, 9))
    ]


def test_crc_matches_the_published_vector():
    crc = 0x8A9136AA  # RFC 3720: 32 zero bytes
    assert (
        framing.masked_crc([bytes(10), bytes(22)]) == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    )


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("seed", range(5))
def test_framing_agrees_with_tensorflow_both_ways(tf, tmp_path, compression, seed):
    payloads = random_payloads(random.Random(seed))
    ours = put(tmp_path / "ours", written(payloads, compression))
    assert (
        list(tf.data.TFRecordDataset(str(ours), COMPRESSIONS[compression]).as_numpy_iterator())
        == payloads
    )
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), COMPRESSIONS[compression]) as writer:
        for payload in payloads:
            writer.write(payload)
    assert list(read_records(tmp_path / "theirs")) == payloads


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_reads_what_beam_writes(tmp_path, suffix):
    import apache_beam as beam

    with beam.Pipeline("FnApiRunner") as pipeline:
        sink = beam.io.WriteToTFRecord(
            str(tmp_path / "x"), file_name_suffix=suffix, shard_name_template=""
        )
        _ = pipeline | beam.Create([b"a", b"", b"ccc"]) | sink
    assert sorted(read_records(tmp_path / f"x{suffix}")) == [b"", b"a", b"ccc"]


@pytest.mark.parametrize("seed", range(60))
def test_examples_agree_with_the_protobuf_runtime(tf, seed):
    rng = random.Random(seed)
    theirs, entries, expected = tf.train.Example(), [], {}
    for index in range(rng.randint(1, 8)):
        name, count = f"{rng.choice(['a', 'é/名', 'x' * 200])}{index}", rng.choice([0, 1, 2, 70])
        feature = theirs.features.feature[name]
        if (kind := rng.randrange(3)) == 0:
            values = [
                rng.choice([-1, 1]) * rng.getrandbits(rng.randint(1, 63)) for _ in range(count)
            ]
            entries.append(wire.ints(name, values))
            feature.int64_list.value[:] = values
        elif kind == 1:
            values = [rng.randint(-4000, 4000) / 8 for _ in range(count)]
            entries.append(wire.floats(name, values))
            feature.float_list.value[:] = values
        else:
            values = [rng.randbytes(rng.choice([0, 127, 128, 16384])) for _ in range(count)]
            entries += wire.blobs(name, values)
            feature.bytes_list.value[:] = values
        getattr(feature, ("int64_list", "float_list", "bytes_list")[kind]).SetInParent()
        expected[name] = values
    payload = b"".join(wire.example(entries))
    assert tf.train.Example.FromString(payload) == theirs
    assert example.parse(theirs.SerializeToString()) == expected
    assert wire.entries_of(payload) == b"".join(entries)


@pytest.mark.parametrize("length", [0x8B1F, 0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_magic_number_is_not_compression(length):
    assert detect(written([bytes(length)])) == "none"


@pytest.mark.parametrize(
    ("compression", "inflate"), [("gzip", gzip.decompress), ("zlib", zlib.decompress)]
)
def test_compressed_bytes_do_not_depend_on_how_a_record_is_cut(compression, inflate):
    data = bytes(random.Random(0).choices(b"abcd", k=2_500_000))
    whole = written([data], compression)
    assert whole == written([[data[:7], data[7:1_100_000], data[1_100_000:]]], compression)
    assert inflate(whole) == written([data])


def test_gzip_files_joined_with_cat_are_read_whole(tmp_path):
    path = put(tmp_path / "x", written([b"a"], "gzip") + written([b"b"], "gzip"))
    assert list(read_records(path)) == [b"a", b"b"]


def test_gzip_without_its_trailer_is_an_error(tmp_path):
    with pytest.raises(DataError, match="gzip stream has no end"):
        list(read_records(put(tmp_path / "x", written([b"a"], "gzip")[:-8])))


@pytest.mark.parametrize("length", [2**31 - 1, 2**40])
def test_a_huge_length_under_a_right_crc_allocates_little(tmp_path, length):
    path = put(tmp_path / "x", framing.header(length) + b"short")
    tracemalloc.start()
    with pytest.raises(DataError, match=r"cut at offset 17|over 2 GiB"):
        list(read_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_fuzzed_files_give_an_error_or_a_prefix_of_their_records(tmp_path, compression):
    rng = random.Random(1)
    payloads = [rng.randbytes(rng.randint(0, 60)) for _ in range(6)]
    noticed = 0
    for _ in range(300):
        data = bytearray(written(payloads, compression))
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 4, 999])] = rng.choice(
            [b"", b"\xff", struct.pack("<I", at)]
        )
        found = []
        with contextlib.suppress(DataError):
            found.extend(read_records(put(tmp_path / "x", bytes(data))))
        assert found == payloads[: len(found)]
        noticed += found != payloads
    assert noticed > 200


def test_threads_share_a_reader(tmp_path):
    payloads = [b"%d" % number for number in range(5000)]
    reader = read_records(put(tmp_path / "x", written(payloads)))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(list, [reader] * 4))
    assert sorted(payload for part in parts for payload in part) == sorted(payloads)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_cursor_reads_at_any_offset_and_keeps_few_files_open(tmp_path, compression):
    payloads = {
        str(tmp_path / name): [f"{name}{number}".encode() for number in range(5)] for name in "abc"
    }
    for name in "abc":
        put(tmp_path / name, written(payloads[str(tmp_path / name)], compression))
    rng, length = random.Random(0), 2 + framing.OVERHEAD_BYTES
    with contextlib.closing(RecordCursor(most_open_files=2)) as cursor:
        for _ in range(100):
            path, number = rng.choice(list(payloads)), rng.randrange(5)
            assert cursor.payload(path, number * length, number) == payloads[path][number]
            assert cursor.position(path) == (number + 1) * length
            assert None in [cursor.position(other) for other in payloads]
        with pytest.raises(DataError, match="record 5: the file is cut"):
            cursor.payload(path, 5 * length, 5)
        assert cursor.payload(path, 0, 0) == payloads[path][0]
