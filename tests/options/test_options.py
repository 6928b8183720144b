import re
from pathlib import Path

import pytest

from beam_tfrec import UsageError, open_dataset
from beam_tfrec.cli.arguments import COMMANDS
from beam_tfrec.options import DEFINITIONS, Options, flag
from beam_tfrec.runners import flags
from tests.support.data import ROOT, build, put


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_shards": 2, "shard_size": "1MB"}, "both set the number of shards"),
        ({"combine": "mean"}, "needs --group-by"),
        ({"combine": "mean", "group_by": "g", "resize": "shorter:9"}, "views of one size"),
        ({"image_encoding": "jpeg", "channels": "rgba"}, "no alpha"),
        ({"image_encoding": "jpeg", "dtype": "uint16"}, "8-bit"),
        ({"image_encoding": "png", "dtype": "float32"}, "no floats"),
        ({"quality": 80}, "does nothing without"),
        ({"resize_filter": "bilinear"}, "does nothing without --resize"),
        ({"schema": "model-garden", "image_encoding": "raw"}, "reads only encoded images"),
        ({"group_by": "g", "mask_column": "m"}, "a set of views has several"),
        ({"binary_record": "x:float32[2]", "resize": "shorter:9"}, "is for images"),
        ({"binary_record": "x:float32[2]", "label_column": "y"}, "have no columns"),
        ({"binary_record": "height:float32[2]"}, "cannot be called"),
        ({"binary_record": "image:uint8[3,3,3]"}, "say where the channels are"),
        ({"binary_record": "x:flaot32"}, 'Did you mean "float32"'),
        ({"label_type": "float", "classes": "c.txt"}, "not classes"),
        ({"splits": "train=0.8,test=0.1"}, "add up to 0.9"),
        ({"splits": "../x=1"}, "cannot name a split"),
        ({"resize": "224"}, "expected shorter:N"),
        ({"max_rejects": 0.5}, "or a percentage"),
        ({"num_shards": 0}, "from 1 to"),
        ({"compression": "gz"}, "one of none, gzip, zlib"),
    ],
)
def test_wrong_and_contradictory_options_are_refused_with_the_reason(options, words):
    with pytest.raises(UsageError, match=words):
        Options.parse(options)


def test_none_of_our_names_shadows_one_of_beams():
    jobs = (it for it in COMMANDS.values() if it.takes_beam_flags)
    ours = {*DEFINITIONS, "json", "debug", *(name for it in jobs for name in it.flags)}
    assert "labels" in flags.beam_names()
    assert ours & flags.beam_names() == {"dry_run"}


def test_flags_win_over_the_config_file(photos, tmp_path):
    config = put(
        tmp_path / "c.toml",
        'manifests = "photos/manifest.csv"\noutput = "o"\nnum-shards = 3\nchannels = "gray"',
    )
    assert photos.manifest.exists()
    assert build([], None, config=config, num_shards=2).shards == 2
    assert open_dataset(tmp_path / "o").split("train")[0]["image"].shape[2] == 1
    with pytest.raises(UsageError, match='Did you mean "--num-shards"'):
        build(photos.manifest, tmp_path / "o", config=put(config, "num_shard = 3"))


def test_every_option_is_in_the_manual():
    documented = set(
        re.findall(r"--[a-z-]+", "".join(map(Path.read_text, ROOT.glob("docs/**/*.md"))))
    )
    ours = {*DEFINITIONS, *(name for command in COMMANDS.values() for name in command.flags)}
    assert set(map(flag, ours)) <= documented
