"""What a cluster needs, and what is checked before a job is sent to one."""

import pytest
from packaging.requirements import Requirement

from beam_tfrec import RunError, UsageError, build, storage
from beam_tfrec.images import extras
from beam_tfrec.runners import wheel
from beam_tfrec.runners.engine import Engine
from tests.runners.test_dataflow import DATAFLOW


class Submitted(Exception):
    pass


@pytest.fixture
def launch(gcs_server, monkeypatch):
    def submit(*_):
        raise Submitted

    def launch(manifest, *flags, **options):
        flags = [*DATAFLOW, "--temp_location=gs://bucket/temp", *flags]
        build(f"gs://bucket/{manifest}", "gs://bucket/checked", pipeline_options=flags, **options)

    monkeypatch.setattr(Engine, "run", submit)
    gcs_server.reset()
    storage.write("gs://bucket/photos.csv", b"path\na.jpg\n")
    yield launch
    gcs_server.reset()


def test_an_output_that_cannot_be_written_stops_the_launch(launch, gcs_server):
    with pytest.raises(Submitted):
        launch("photos.csv")
    assert not storage.is_folder("gs://bucket/checked")
    gcs_server.fault = lambda method, path: 403 if method in ("POST", "PUT") else None
    with pytest.raises(RunError, match="No job was submitted, since --output cannot be written"):
        launch("photos.csv")


def test_an_output_below_a_file_stops_the_launch(launch, photos):
    flags = ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:1"]
    with pytest.raises(RunError, match="is no folder that this user may write to"):
        build(photos.manifest, photos.manifest / "out", pipeline_options=flags)


@pytest.mark.parametrize("manifest", ["scans.csv", "scans"])
def test_an_extra_that_would_not_travel_stops_the_launch(launch, monkeypatch, manifest):
    storage.write("gs://bucket/scans.csv", b"path\nchest/1.DCM\n")
    storage.write("gs://bucket/scans/train/ill/1.dcm", b"")
    with pytest.raises(Submitted):
        launch(manifest)
    monkeypatch.setattr(extras, "version", lambda _: None)
    with pytest.raises(UsageError, match=r"names DICOM files.*beam_tfrec\[medical\]"):
        launch(manifest)
    for given in (["photos.csv"], [manifest, "--sdk_container_image=registry.example/image:1"]):
        with pytest.raises(Submitted):
            launch(*given)


def test_a_disk_that_is_too_small_stops_the_launch(launch):
    with pytest.raises(UsageError, match="Give --disk_size_gb 31"):
        launch("photos.csv", "--machine_type=n2-standard-8", shard_size="2GB")
    with pytest.raises(Submitted):
        launch("photos.csv", "--machine_type=n2-standard-8", "--disk_size_gb=31", shard_size="2GB")


def test_the_wheel_asks_for_what_the_launcher_has():
    """The requirements are spelled as setuptools writes them."""
    declared = [
        "opencv-python-headless<6,>=4.10",
        'cykooz-resizer<5,>=4; platform_machine == "x86_64"',
        'obstore<1,>=0.12; extra == "aws"',
        'pydicom>=3.0.1; extra == "medical"',
        'tensorflow>=2.16; extra == "tf"',
        'not-installed>=1; extra == "other"',
    ]
    pins = {"opencv-python-headless": "4.12.0", "cykooz_resizer": "4.0.1", "pydicom": "3.0.1"}
    needs = {it.name: it for it in map(Requirement, wheel._requirements(declared, pins))}
    assert list(needs) == ["opencv-python-headless", "cykooz-resizer", "obstore", "pydicom"]
    assert "4.12.0.88" in needs["opencv-python-headless"].specifier
    assert "4.13.0.90" not in needs["opencv-python-headless"].specifier
    assert str(needs["cykooz-resizer"]) == 'cykooz-resizer==4.0.1; platform_machine == "x86_64"'
    assert (needs["obstore"].marker, str(needs["pydicom"])) == (None, "pydicom==3.0.1")
