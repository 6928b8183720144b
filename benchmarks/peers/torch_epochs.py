"""Prints a loader's seconds and CPU seconds, from opening its data: torch_epochs.py WHO DATA EPOCHS

All give shuffled batches of 64 random crops, as uint8, through two workers. With WHO as `convert`,
it writes the folder DATA as LitData's chunks, into a folder beside it.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import litdata
import torchvision
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

# Imported before the clock starts, like the peers.
import beam_tfrec.dataset.read.reader
import beam_tfrec.dataset.read.torch_loader

who, data, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3])
WORKERS = 2
crop = transforms.RandomCrop(224)
# Its quickest client otherwise insists on HTTPS, which the store on loopback does not speak.
litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def cropped(sample: dict[str, Any]) -> Any:
    return crop(sample["image"]), sample["label"]


def loader_of(cache: str) -> Any:
    if who == "ours":
        dataset = beam_tfrec.open_dataset(data, cache=cache if "://" in data else None)
        batches = dataset.split("train").to_torch(
            batch_size=64, shuffle=True, fit="random_crop", size=(224, 224), supervised=True
        )
        return DataLoader(batches, batch_size=None, num_workers=WORKERS)
    if who == "litdata":
        stream = litdata.StreamingDataset(data, cache, shuffle=True, transform=cropped)
        return litdata.StreamingDataLoader(stream, batch_size=64, num_workers=WORKERS)
    folder = torchvision.datasets.ImageFolder(
        data, transforms.Compose([crop, transforms.PILToTensor()])
    )
    return DataLoader(folder, batch_size=64, shuffle=True, num_workers=WORKERS)


if who == "convert":
    chunks = litdata.streaming.Cache(f"{data}-litdata", chunk_bytes="64MB")
    for number, file in enumerate(sorted(Path(data).glob("*/*.jpg"), key=lambda it: it.name)):
        with Image.open(file) as image:
            chunks[number] = {"image": image, "label": int(file.parent.name)}
    chunks.done()
    chunks.merge()
    sys.exit()

with tempfile.TemporaryDirectory() as empty_cache:
    started, cpu_started = time.perf_counter(), sum(os.times()[:4])
    loader = loader_of(empty_cache)
    images = sum(len(images) for _ in range(epochs) for images, _ in loader)
    print(time.perf_counter() - started, sum(os.times()[:4]) - cpu_started)
assert images == epochs * 5_000, images
