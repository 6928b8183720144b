from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="beam_tfrec",
    version="1.0.0",
    description="Turn manifests of images and labels into validated, sharded TFRecords.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["beam_tfrec*"]),
    package_data={"beam_tfrec": ["py.typed", "inspection/*.css"]},
    entry_points={"console_scripts": ["beam-tfrec = beam_tfrec.cli.main:run"]},
    install_requires=[
        "aiohttp>=3.12",
        # Local workers use private parts of Beam. Raise this once `make test-install` has passed.
        "apache-beam>=2.77,<2.80",
        "charset-normalizer>=3.4",
        "cykooz-resizer>=4,<5; platform_machine == 'x86_64' or sys_platform == 'darwin'",
        # Earlier releases take only bytes, and would have every picture copied.
        "google-crc32c>=1.9.1",
        "imagecodecs>=2025.3.30",
        "isal>=1.7",
        "msgspec>=0.19",
        "numpy>=1.26",
        "opencv-python-headless>=4.10,<6",
        "openpyxl>=3.1",
        "packaging>=22",
        "pillow>=11.3",
        "protobuf>=4.25",
        "psutil>=5.9",
        "pyarrow>=14",
        "pycocotools>=2.0.8",
        "pyyaml>=6",
        "rich>=13",
        "shtab>=1.7",
        "simplejpeg>=1.8",
        "tifffile>=2025.3.30",
        "xxhash>=3.4",
    ],
    extras_require={
        "array-record": ["array-record>=0.8"],
        "aws": ["boto3>=1.36", "obstore>=0.12,<1"],
        "azure": ["azure-identity>=1.19", "azure-storage-blob>=12.28"],
        "gcp": ["apache-beam[gcp]", "google-cloud-storage>=3"],
        "heif": ["pillow-heif>=1"],
        "medical": ["pydicom>=3.0.1"],
        "tf": ["tensorflow>=2.16"],
        "torch": ["torch>=2.3"],
        "video": ["av>=17"],
    },
)
