"""`to_torch(transform=...)`, with torchvision's transforms and models on the other side."""

import itertools
import json
import os
import random

import numpy as np
import pytest

from beam_tfrec import UsageError, open_dataset
from tests.support.data import build, put

pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore:This DataLoader will")]


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def photos(dataset_of):
    return open_dataset(dataset_of("raw")).split("train")


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """Images of several sizes. Each object is a white square, and the second is a crowd."""
    folder, images, objects = tmp_path_factory.mktemp("squares"), [], []
    for number in range(4):
        pixels = np.zeros((40 + 4 * number, 64, 3), np.uint8)
        for left in (4, 36)[: 1 + number % 2]:
            pixels[8:24, left : left + 16] = 255
            outline = [left, 8, left + 16, 8, left + 16, 24, left, 24]
            objects.append(
                {"id": len(objects), "image_id": number, "category_id": 1, "iscrowd": left // 36}
                | {"bbox": [left, 8, 16, 16], "segmentation": [outline]}
            )
        put(folder / f"{number}.png", pixels)
        images.append({"id": number, "file_name": f"{number}.png"})
        images[-1] |= {"height": len(pixels), "width": 64}
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "square"}]}
    build(put(folder / "coco.json", json.dumps(coco)), folder / "out", annotations="masks")
    return open_dataset(folder / "out").split("train")


def test_random_resized_crops_train_a_resnet_and_resume_exactly(torch, photos):
    from torchvision.models import resnet18
    from torchvision.transforms import v2

    steps = v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(32), v2.ToDtype(torch.float32, scale=True)]
    )

    def batches():
        def augment(record):
            return record | {"image": steps(record["image"])}

        return photos.to_torch(batch_size=2, shuffle=True, supervised=True, transform=augment)

    whole, stopped, resumed = list(batches()), batches(), batches()
    images, labels = next(iter(torch.utils.data.DataLoader(stopped, None, num_workers=2)))
    assert (images.shape, images.dtype) == ((2, 3, 32, 32), torch.float32)
    assert torch.nn.functional.cross_entropy(resnet18(num_classes=2)(images), labels).isfinite()
    resumed.load_state_dict(stopped.state_dict())
    rest = torch.utils.data.DataLoader(resumed, None, num_workers=1)
    for (ours, _), (wanted, _) in zip([(images, labels), *rest], whole, strict=True):
        assert ours.equal(wanted)


def test_boxes_with_masks_train_a_mask_rcnn(torch, squares):
    from torchvision import tv_tensors
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomZoomOut(side_range=(1, 1.5))])

    def augment(record):
        size, is_single = record["image"].shape[:2], record["box_crowds"] == 0
        corners = (record["boxes"] * np.tile(np.float32(size), 2))[is_single][:, [1, 0, 3, 2]]
        target = {
            "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size),
            "masks": tv_tensors.Mask(record["box_masks"][is_single]),
            "labels": record["box_labels"][is_single],
        }
        image, target = steps(v2.functional.to_image(record["image"]), target)
        return {"image": image / 255, "target": target}

    batches = squares.to_torch(batch_size=4, transform=augment)
    (batch,) = torch.utils.data.DataLoader(batches, None, num_workers=1)
    assert batch["image"].shape[2:] == tuple(batch["image_size"].max(0).values)
    for image, target in zip(batch["image"], batch["target"], strict=True):
        ((left, top, right, bottom),) = target["boxes"].round().int()
        assert image[:, top:bottom, left:right].min() == 1
        assert target["masks"][0, top:bottom, left:right].sum() == target["masks"].sum() == 256
    backbone = torch.nn.Conv2d(3, 4, 4, 4)
    backbone.out_channels = 4
    anchors = AnchorGenerator(((16,),), ((1.0,),))
    model = MaskRCNN(
        backbone, 2, 64, 96, rpn_anchor_generator=anchors, box_batch_size_per_image=4
    ).train()
    losses = model(list(batch["image"]), batch["target"])
    assert losses["loss_mask"] > 0
    assert sum(losses.values()).isfinite()


def test_randomness_differs_between_records_ranks_and_epochs_and_is_not_the_trainers(torch, photos):
    def draws(record):
        return {"drawn": np.array([random.random(), np.random.rand(), torch.rand(()).item()])}

    found = []
    for rank, workers in ((0, 0), (1, 2)):
        batches = photos.to_torch(batch_size=1, transform=draws, worker=rank, workers=2)
        loader = torch.utils.data.DataLoader(batches, None, num_workers=workers)
        for _ in range(2):
            torch.manual_seed(0)
            found += [batch["drawn"][0].tolist() for batch in loader]
    assert len(set(itertools.chain(*found))) == 2 * len(photos) * 3

    def trainers_draws(batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return [draws(None)["drawn"].tolist() for _ in batches]

    assert trainers_draws(photos.to_torch(transform=draws)) == trainers_draws(photos)


def test_it_runs_in_the_workers_on_whole_records_before_the_fit(torch, squares):
    def flip(record):
        height = {"height": len(record["image"]), "process": os.getpid()}
        boxes = record["boxes"][:, [0, 3, 2, 1]] * np.float32([1, -1, 1, -1]) + [0, 1, 0, 1]
        flipped = {"image": record["image"][:, ::-1], "box_masks": record["box_masks"][..., ::-1]}
        return record | flipped | height | {"boxes": boxes}

    batches = squares.to_torch(batch_size=4, fit="pad", size=(32, 32), transform=flip)
    (batch,) = torch.utils.data.DataLoader(batches, None, num_workers=1)
    assert os.getpid() not in batch["process"]
    assert sorted(batch["height"].tolist()) == [40, 44, 48, 52]
    assert batch["image_size"].tolist() == [[height // 2, 32] for height in batch["height"]]
    for image, boxes, masks in zip(batch["image"], batch["boxes"], batch["box_masks"], strict=True):
        assert (boxes[0] * 32).round().tolist() == [4, 22, 12, 30]
        assert masks[0, 4:12, 22:30].all()
        assert image[5:11, 23:29].min() == 255


@pytest.mark.parametrize("kind", ["masks", "views", "depth", "mixed png", "arrays", "boxes"])
@pytest.mark.parametrize("options", [{}, {"ragged": False}, {"fit": "pad", "size": (9, 30)}])
def test_a_transform_that_changes_nothing_changes_no_batch(torch, dataset_of, kind, options):
    split = open_dataset(dataset_of(kind)).split("train")
    if kind == "arrays" and "fit" in options:
        options = {"supervised": True}

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(member) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return (value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value

    ours, wanted = (
        plain(next(iter(split.to_torch(batch_size=3, transform=transform, **options))))
        for transform in (dict, None)
    )
    if "image_size" in ours and "image_size" not in wanted:
        del ours["image_size"]
    assert ours == wanted


def test_pillows_images_are_taken(photos):
    from PIL import Image

    def grey(record):
        return {"image": Image.fromarray(record["image"]).convert("L").resize((5, 4))}

    assert next(iter(photos.to_torch(batch_size=2, transform=grey)))["image"].shape == (2, 4, 5, 1)


def test_mistakes_in_a_transform_are_named(torch, photos):
    counter = itertools.count()
    for transform, options, message in [
        ("flip", {}, "transform must be a function"),
        (lambda record: record["image"], {}, "must return a dict, but returned ndarray"),
        (lambda _: {f"a{next(counter)}": 0}, {}, "the same entries for every record"),
        (
            lambda _: {"image": torch.zeros(3, 9, 9)},
            {"size": (4, 4)},
            "remove the arguments fit and size",
        ),
        (lambda _: {"label": 0}, {"supervised": True}, "input is image"),
    ]:
        with pytest.raises(UsageError, match=message):
            list(photos.to_torch(batch_size=2, transform=transform, **options))
    with pytest.raises(KeyError) as caught:
        list(photos.to_torch(transform=lambda record: record["photo"]))
    assert photos[0]["key"] in caught.value.__notes__[0]
