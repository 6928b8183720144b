"""Layouts that are read with no option, and folders that must stay ordinary."""

import gzip
import struct

import numpy as np
import pytest

import beam_tfrec
from tests.support.archives import files_in, pack
from tests.support.data import build, encoded, noise, records
from tests.support.objects import coco_file, codes, read, voc_xml
from tests.support.trees import (
    COLORS,
    MASK,
    WHITE,
    described,
    draw,
    refusal,
    run_each_command,
    scene,
)

KITE = "kite:4,2,16,8"
IN_FRACTIONS = "kite:0.1,0.1,0.4,0.4"
YOLO = "0 0.3 0.3 0.4 0.4"
KITTI = (
    "kite 0.0 0 0.0 4.0 2.0 20.0 10.0 0 0 0 0 0 0 0\nDontCare -1 -1 -10 1 1 3 3 -1 -1 -1 0 0 0 -10"
)
XML = voc_xml(("kite", (5, 3, 20, 10)))
CVAT = """<?xml version="1.0"?><annotations><version>1.1</version>
<image id="0" name="a.jpg" width="40" height="20"><box label="kite" xtl="4" ytl="2" xbr="20" ybr="10"/>
</image><image id="1" name="b.jpg" width="40" height="20"/></annotations>"""
RECTANGLE = {"x": 10, "y": 10, "width": 40, "height": 40, "rectanglelabels": ["kite"]}


def task(image, kind, value):
    return {"data": {"image": image}, "annotations": [{"result": [{"type": kind, "value": value}]}]}


# The files, and then what each record has.
LAYOUTS = {
    "splits in the names of files": (
        ["train_1.jpg testA_1.jpg", {"train_1_anno.png testA_1_anno.png": MASK}],
        {"train_1.jpg": "train train_1_anno.png", "testA_1.jpg": "test testA_1_anno.png"},
    ),
    "splits in two letters": (
        [
            "X-TR/X-TR-Image/a.jpg X-TE/X-TE-Image/b.jpg",
            {"X-TR/X-TR-Mask/a.png X-TE/X-TE-Mask/b.png": MASK},
        ],
        {"X-TR/X-TR-Image/a.jpg": "train a.png", "X-TE/X-TE-Image/b.jpg": "test b.png"},
    ),
    "a public and a private test": (
        ["Training/cat/1.jpg Training/dog/2.jpg PublicTest/cat/3.jpg PrivateTest/dog/4.jpg"],
        {
            "Training/cat/1.jpg": "training cat",
            "Training/dog/2.jpg": "training dog",
            "PublicTest/cat/3.jpg": "public_test cat",
            "PrivateTest/dog/4.jpg": "private_test dog",
        },
    ),
    "classes that hold images and masks": (
        ["sick/images/a.jpg well/images/b.jpg", {"sick/masks/a.png well/masks/b.png": MASK}],
        {"sick/images/a.jpg": "sick a.png", "well/images/b.jpg": "well b.png"},
    ),
    "a table beside images": (
        ["images/a.jpg images/b.jpg", {"labels.csv": "image,label\na.jpg,kite\nb.jpg,boat"}],
        {"images/a.jpg": "kite", "images/b.jpg": "boat"},
    ),
    "a competition": (
        [
            "train/1.jpg train/2.jpg test/1.jpg",
            {"train.csv": "id,label\n1,kite\n2,boat", "sample_submission.csv": "id,label\n1,kite"},
        ],
        {"train/1.jpg": "train kite", "train/2.jpg": "train boat", "test/1.jpg": "test"},
    ),
    "a competition with a list of test ids": (
        [
            "train_images/x9f1.png train_images/c07d.png test_images/77ab.png",
            {"train.csv": "id_code,target\nx9f1,0\nc07d,3", "test.csv": "id_code\n77ab"},
        ],
        {
            "train_images/x9f1.png": "train 0",
            "train_images/c07d.png": "train 3",
            "test_images/77ab.png": "test",
        },
    ),
    "labels for one of two splits that are numbered alike": (
        ["train/1.png train/2.png test/1.png test/2.png", {"labels.csv": "id,label\n1,a\n2,b"}],
        {
            "train/1.png": "train a",
            "train/2.png": "train b",
            "test/1.png": "test",
            "test/2.png": "test",
        },
    ),
    "one table for images in two parts": (
        ["part_1/S_001.jpg part_2/S_002.jpg", {"meta.csv": "image_id,class\nS_001,a\nS_002,b"}],
        {"part_1/S_001.jpg": "a", "part_2/S_002.jpg": "b"},
    ),
    "lists of each split beside classes": (
        [
            "images/pie/1.jpg images/pie/2.jpg images/tart/1.jpg",
            {
                "meta/train.txt": "pie/1\ntart/1",
                "meta/test.txt": "pie/2",
                "meta/classes.txt": "pie\ntart",
            },
        ],
        {
            "images/pie/1.jpg": "train pie",
            "images/tart/1.jpg": "train tart",
            "images/pie/2.jpg": "test pie",
        },
    ),
    "a column for each class": (
        [
            "valid/a.jpg valid/b.jpg",
            {"valid/_classes.csv": "filename, kite, set\na.jpg, 1, 0\nb.jpg, 0, 1"},
        ],
        {"valid/a.jpg": "valid kite", "valid/b.jpg": "valid set"},
    ),
    "several of those classes": (
        [
            "valid/a.jpg valid/b.jpg",
            {"valid/_classes.csv": "filename, x, y\na.jpg, 1, 1\nb.jpg, 0, 1"},
        ],
        {"valid/a.jpg": "valid ['x', 'y']", "valid/b.jpg": "valid ['y']"},
    ),
    "split words inside names": (
        ["training_set/cats/1.jpg training_set/dogs/1.jpg test_set/cats/1.jpg"],
        {
            "training_set/cats/1.jpg": "train cats",
            "training_set/dogs/1.jpg": "train dogs",
            "test_set/cats/1.jpg": "test cats",
        },
    ),
    "splits that wrap themselves": (
        ["seg_train/seg_train/sea/1.jpg seg_test/seg_test/sea/1.jpg seg_pred/seg_pred/1.jpg"],
        {
            "seg_train/seg_train/sea/1.jpg": "train sea",
            "seg_test/seg_test/sea/1.jpg": "test sea",
            "seg_pred/seg_pred/1.jpg": "pred",
        },
    ),
    "a split and a domain in one name": (
        ["trainA/1.jpg trainB/1.jpg testA/1.jpg testB/1.jpg"],
        {
            "trainA/1.jpg": "train A",
            "trainB/1.jpg": "train B",
            "testA/1.jpg": "test A",
            "testB/1.jpg": "test B",
        },
    ),
    "splits inside classes": (
        ["cat/train/1.jpg cat/test/1.jpg dog/train/1.jpg dog/test/1.jpg"],
        {f"{c}/{s}/1.jpg": f"{s} {c}" for c in ("cat", "dog") for s in ("train", "test")},
    ),
    "wrapping folders": (
        ["x/survey/kite/a.jpg x/survey/boat/a.jpg"],
        {"x/survey/kite/a.jpg": "kite", "x/survey/boat/a.jpg": "boat"},
    ),
    "masks beside their images": (
        ["train/a.jpg train/b.jpg", {"train/a_mask.png train/b_mask.png": MASK}],
        {"train/a.jpg": "train a_mask.png", "train/b.jpg": "train b_mask.png"},
    ),
    "masks beside images in classes": (
        ["benign/x(1).png malign/y(1).png", {"benign/x(1)_mask.png malign/y(1)_mask.png": WHITE}],
        {"benign/x(1).png": "benign x(1)_mask.png", "malign/y(1).png": "malign y(1)_mask.png"},
    ),
    "masks that differ only by their extension": (
        ["a.jpg b.jpg", {"a.png b.png": MASK}],
        {"a.jpg": "a.png", "b.jpg": "b.png"},
    ),
    "masks with another word in front": (
        ["image_1.png image_2.png", {"mask_1.png mask_2.png": WHITE}],
        {"image_1.png": "mask_1.png", "image_2.png": "mask_2.png"},
    ),
    "a folder for each sample": (
        ["p/image.png q/image.png", {"p/mask.png q/mask.png": WHITE}],
        {"p/image.png": "mask.png", "q/image.png": "mask.png"},
    ),
    "a mirrored tree under any suffix": (
        ["701_Raw/s_01.png 701_Raw/s_02.png", {"Approved/s_01_L.png Approved/s_02_L.png": COLORS}],
        {"701_Raw/s_01.png": "s_01_L.png", "701_Raw/s_02.png": "s_02_L.png"},
    ),
    "a folder of labels for each split": (
        ["train/1.png val/1.png", {"train_labels/1_L.png val_labels/1_L.png": COLORS}],
        {"train/1.png": "train 1_L.png", "val/1.png": "val 1_L.png"},
    ),
    "two suffixes, by split and city": (
        [
            "leftImg8bit/train/ulm/ulm_0_19_leftImg8bit.png leftImg8bit/val/bonn/bonn_0_19_leftImg8bit.png",
            {
                "gtFine/train/ulm/ulm_0_19_gtFine_labelIds.png gtFine/val/bonn/bonn_0_19_gtFine_labelIds.png": MASK
            },
        ],
        {
            "leftImg8bit/train/ulm/ulm_0_19_leftImg8bit.png": "train ulm_0_19_gtFine_labelIds.png",
            "leftImg8bit/val/bonn/bonn_0_19_leftImg8bit.png": "val bonn_0_19_gtFine_labelIds.png",
        },
    ),
    "masks a level further down": (
        [
            "images/pug_1.jpg images/tom_1.jpg",
            {"annotations/trimaps/pug_1.png annotations/trimaps/tom_1.png": MASK + 1},
        ],
        {"images/pug_1.jpg": "pug_1.png", "images/tom_1.jpg": "tom_1.png"},
    ),
    "masks with a word inside their names": (
        [
            "image_2/um_0.png image_2/umm_0.png",
            {"gt_image_2/um_road_0.png gt_image_2/umm_road_0.png": COLORS},
        ],
        {"image_2/um_0.png": "um_road_0.png", "image_2/umm_0.png": "umm_road_0.png"},
    ),
    "masks in folders with no usual name": (
        ["shots/a.jpg shots/b.jpg", {"drawn/a.png drawn/b.png": MASK}],
        {"shots/a.jpg": "a.png", "shots/b.jpg": "b.png"},
    ),
    "a table and masks": (
        [
            "images/a.jpg images/b.jpg",
            {"masks/a.png masks/b.png": MASK, "l.csv": "id,label\na,x\nb,y"},
        ],
        {"images/a.jpg": "x a.png", "images/b.jpg": "y b.png"},
    ),
    "cvat": (
        ["images/a.jpg images/b.jpg", {"annotations.xml": CVAT}],
        {"images/a.jpg": KITE, "images/b.jpg": ""},
    ),
    "label studio's boxes": (
        [
            "images/a.jpg",
            {"project.json": [task("/data/upload/3/0a1b2c3d-a.jpg", "rectanglelabels", RECTANGLE)]},
        ],
        {"images/a.jpg": IN_FRACTIONS},
    ),
    "label studio's choices": (
        [
            "x/a.jpg",
            {"p.json": [task("/data/local-files/?d=y%20z/a.jpg", "choices", {"choices": ["sea"]})]},
        ],
        {"x/a.jpg": "sea"},
    ),
    "kitti": (
        [
            "training/image_2/000001.png",
            {"training/label_2/000001.txt": KITTI, "training/calib/000001.txt": "P0: 1 0 0 0"},
        ],
        {"training/image_2/000001.png": f"training {KITE}"},
    ),
    "createml": (
        [
            "a.jpg",
            {
                "x.json": [
                    {
                        "image": "a.jpg",
                        "annotations": [
                            {
                                "label": "kite",
                                "coordinates": {"x": 12, "y": 6, "width": 16, "height": 8},
                            }
                        ],
                    }
                ]
            },
        ],
        {"a.jpg": KITE},
    ),
    "nested objects": (
        [
            "train/a.jpg",
            {
                "train/metadata.jsonl": {
                    "file_name": "a.jpg",
                    "objects": {"bbox": [[4, 2, 16, 8], [20, 10, 20, 10]], "categories": [1, 2]},
                }
            },
        ],
        {"train/a.jpg": "train 1:4,2,16,8 2:20,10,20,10"},
    ),
    "yolo with cvat's lists": (
        [
            "images/Train/a.png images/Validation/a.png",
            {
                "data.yaml": "Train: Train.txt\nValidation: Validation.txt\nnames: {0: kite}\npath: .",
                "Train.txt": "data/images/Train/a.png",
                "Validation.txt": "data/images/Validation/a.png",
                "labels/Train/a.txt labels/Validation/a.txt": YOLO,
            },
        ],
        {
            "images/Train/a.png": f"train {IN_FRACTIONS}",
            "images/Validation/a.png": f"validation {IN_FRACTIONS}",
        },
    ),
    "yolo with a renamed split": (
        [
            "train/images/a.jpg val/images/b.jpg",
            {
                "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [kite]",
                "train/labels/a.txt val/labels/b.txt": YOLO,
            },
        ],
        {"train/images/a.jpg": f"train {IN_FRACTIONS}", "val/images/b.jpg": f"val {IN_FRACTIONS}"},
    ),
    "darknet's lists": (
        [
            "obj/a.jpg obj/b.jpg",
            {
                "obj/a.txt obj/b.txt": YOLO,
                "obj.names": "kite",
                "train.txt": "data/obj/a.jpg",
                "valid.txt": "data/obj/b.jpg",
            },
        ],
        {"obj/a.jpg": f"train {IN_FRACTIONS}", "obj/b.jpg": f"valid {IN_FRACTIONS}"},
    ),
    "voc in folders that are numbered alike": (
        ["pics/x1/1.jpg pics/x2/1.jpg", {"boxes/x1/1.xml": XML, "boxes/x2/1.xml": voc_xml()}],
        {"pics/x1/1.jpg": KITE, "pics/x2/1.jpg": ""},
    ),
}


@pytest.mark.parametrize("packing", ["", ".zip", ".tar.gz"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_with_no_finding(tmp_path, name, packing):
    files, expected = LAYOUTS[name]
    source = root = draw(tmp_path / "set", *files)
    if packing:
        source = pack(
            tmp_path / f"set{packing}", {f"set/{k}": it for k, it in files_in(root).items()}
        )
    found, notes = described(source)
    assert (found, notes.findings) == (expected, [])
    assert notes.files.total() == len(files_in(root))


def test_a_layout_in_a_bucket(tmp_path, s3):
    for name in ("a competition", "masks beside their images", "kitti"):
        files, expected = LAYOUTS[name]
        for path, data in files_in(draw(tmp_path / name, *files)).items():
            beam_tfrec.storage.write(f"{s3}/{name}/{path}", data)
        assert described(f"{s3}/{name}")[0] == expected


CLASSES = "cat/1.jpg cat/2.jpg dog/1.jpg dog/2.jpg"
BESIDE_CLASSES = {
    "a readme": {"README.md": "See cat/1.jpg. ![](docs/plot.png)", "docs/plot.png": None},
    "a licence that credits each photo": {"LICENSE.txt": "cat/1.jpg CC-BY\ncat/2.jpg CC-BY\n"},
    "a notebook": {"explore.ipynb": '{"source": "open(\'cat/1.jpg\')"}', "run.py": "x = 1"},
    "stray tables": {
        "prices.csv": "year,price\n2019,1\n2020,2\n",
        "counts.csv": "class,n\ncat,2\ndog,2",
    },
    "a table of numbers": {"history.csv": "epoch,a,b,c\n1,.5,.4,.3\n2,.4,.3,.2\n3,.3,.2,.1\n"},
    "lists of the classes": {
        "labels.txt": "cat\ndog\n",
        "label_map.json": {"0": "cat", "1": "dog"},
    },
    "notes": {
        "notes.txt": "Taken in 2 days with 1 camera.",
        "cat/info.txt": "Cats.",
        "x.yaml": "a: 1",
    },
    "checksums": {"MD5SUMS": f"{'0' * 32}  cat/1.jpg\n{'1' * 32}  cat/2.jpg\n"},
    "a model and a film": {"model.bin": bytes(range(256)), "cat/clip.mp4": b"\0\0\0\x18ftypmp42"},
    "systems' files": {".DS_Store cat/Thumbs.db __MACOSX/cat/._1.jpg .git/HEAD": b"1.jpg"},
}


@pytest.mark.parametrize("name", BESIDE_CLASSES)
def test_what_lies_beside_classes_changes_nothing(tmp_path, name):
    found, notes = described(draw(tmp_path, CLASSES, BESIDE_CLASSES[name]))
    assert (found, notes.findings) == ({it: it[:3] for it in CLASSES.split()}, [])
    assert notes.files == {"image": 4, "passed_over": len(files_in(tmp_path)) - 4}


def test_the_archive_that_a_folder_came_from_changes_nothing(tmp_path):
    files = files_in(draw(tmp_path, CLASSES))
    pack(tmp_path / "download.zip", files), pack(tmp_path / "download.tgz", files)
    assert len(described(tmp_path)[0]) == 4
    pack(tmp_path / "more.zip", {"cat/3.jpg": files["cat/1.jpg"]})
    assert "more.zip would be ignored, but it holds other images" in refusal(tmp_path)


@pytest.mark.parametrize(
    "classes",
    [
        "train_station airport",
        "train_station test_tube",
        "train car",
        "mask no_mask",
        "0 1 2",
        "left right",
        "class_1 class_2",
    ],
)
@pytest.mark.parametrize("picture", ["scenes", "the same", "blank", "drawings"])
def test_ordinary_classes(tmp_path, classes, picture):
    def pixels(name, number):
        drawing = np.roll(WHITE, len(name) + 3 * number, 1)
        blank = np.full((20, 40, 3), 9 * len(name), np.uint8)
        return {
            "scenes": None,
            "the same": scene(str(number)),
            "blank": blank,
            "drawings": drawing,
        }[picture]

    files = {f"{name}/{i}.png": pixels(name, i) for name in classes.split() for i in range(3)}
    found, notes = described(draw(tmp_path, files))
    assert (found, notes.findings) == ({it: it.partition("/")[0] for it in files}, [])


def test_images_keep_the_order_of_their_paths(tmp_path):
    listed = "0.jpg cat/a.jpg cat/b/1.jpg cat/c.jpg dog/1.jpg"
    rows, _ = read(draw(tmp_path, listed))
    assert [row.key for row in sorted(rows, key=lambda it: it.origin.position)] == listed.split()


def test_training_rows_of_a_competition_can_be_divided(tmp_path):
    root = draw(tmp_path, *LAYOUTS["a competition"][0])
    assert described(root, splits="train=0.5,val=0.5")[0] == {
        "train/1.jpg": "kite",
        "train/2.jpg": "boat",
        "test/1.jpg": "test",
    }


def test_a_missing_image_never_takes_its_namesake(tmp_path):
    table = "path,label\nx/cat/1.jpg,a\nx/cat/2.jpg,a\nx/dog/1.jpg,b\nx/dog/2.jpg,b"
    rows, _ = read(draw(tmp_path, "cat/1.jpg cat/2.jpg dog/1.jpg", {"l.csv": table}))
    assert [row.key for row in rows] == ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "x/dog/2.jpg"]


def test_the_other_forms_of_a_mask_are_named(tmp_path):
    forms = {"labelIds": MASK, "color": COLORS, "instanceIds": MASK * 7}
    files = {f"gtFine/val/u/u_1_gtFine_{name}.png": it for name, it in forms.items()}
    files["gtFine/val/u/u_1_gtFine_polygons.json"] = {"objects": []}
    root = draw(tmp_path, "leftImg8bit/val/u/u_1_leftImg8bit.png", files)
    found, notes = described(root)
    assert list(found.values()) == ["val u_1_gtFine_labelIds.png"]
    assert notes.unused_columns == {"gtFine_color", "gtFine_instanceIds", "polygons"}
    assert list(described(root, mask_column="gtFine_color")[0].values()) == [
        "val u_1_gtFine_color.png"
    ]


def test_test_images_may_come_without_annotations(tmp_path):
    voc = {
        "Annotations/a.xml": XML,
        "ImageSets/Main/train.txt": "a",
        "ImageSets/Main/test.txt": "b",
    }
    found, notes = described(draw(tmp_path / "voc", "JPEGImages/a.jpg JPEGImages/b.jpg", voc))
    assert found == {"JPEGImages/a.jpg": f"train {KITE}", "JPEGImages/b.jpg": "test"}
    assert codes(notes) == ["missing_annotations"]
    coco_file(tmp_path / "coco/train/_annotations.coco.json", [{}])
    found, notes = described(draw(tmp_path / "coco", "test/c.jpg"))
    assert (found["test/c.jpg"], codes(notes)) == ("test", ["missing_annotations"])


def test_colours_and_names_beside_masks_are_used(tmp_path):
    table = {"class_dict.csv": "name,r,g,b\nSky,0,64,0\nCar,128,64,200\n"}
    build(
        draw(tmp_path / "a", "train/1.png", {"train_labels/1_L.png": COLORS}, table),
        tmp_path / "o1",
    )
    assert (records(tmp_path / "o1")["train/1.png"]["mask"] == MASK).all()
    assert beam_tfrec.open_dataset(tmp_path / "o1").categories == {0: "Sky", 1: "Car"}
    table = {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, kite\n"}
    build(draw(tmp_path / "b", "train/1.jpg", {"train/1_mask.png": MASK}, table), tmp_path / "o2")
    assert beam_tfrec.open_dataset(tmp_path / "o2").categories == {0: "background", 1: "kite"}


def test_white_is_the_foreground_unless_some_mask_has_classes(tmp_path):
    def stored(name, **options):
        build(tmp_path / "set", tmp_path / name, resize="pad:40x40", **options)
        values = records(tmp_path / name)["images/a.jpg"]["mask"]
        return dict(zip(*np.unique(values, return_counts=True), strict=True))

    draw(
        tmp_path / "set",
        "images/a.jpg images/b.jpg",
        {"masks/a.png": WHITE, "masks/b.png": MASK * 0},
    )
    assert stored("white") == {0: 600, 1: 200, 255: 800}
    assert stored("said", ignore_index=255) == {0: 600, 255: 1000}
    draw(tmp_path / "set", {"masks/b.png": MASK * 3})
    assert stored("classes") == {0: 600, 255: 1000}


def test_archives_of_classes_inside_an_archive(tmp_path):
    inner = {}
    for name in ("boat", "kite"):
        pack(tmp_path / f"{name}.tar", {f"{name}_1.jpg": encoded(noise(0))})
        inner[f"{name}.tar"] = (tmp_path / f"{name}.tar").read_bytes()
    found, _ = described(pack(tmp_path / "all.tar", inner))
    assert found == {"boat/boat_1.jpg": "boat", "kite/kite_1.jpg": "kite"}


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def test_mnist(tmp_path, out):
    images, labels = noise(0, 5, 4, 6), np.array([7, 0, 3, 3, 9], np.uint8)
    files = {"train-images-idx3-ubyte": idx(images[:3]), "train-labels-idx1-ubyte": idx(labels[:3])}
    files |= {"t10k-images-idx3-ubyte": idx(images[3:]), "t10k-labels-idx1-ubyte": idx(labels[3:])}
    root = draw(tmp_path / "raw", {f"{name}.gz": gzip.compress(it) for name, it in files.items()})
    draw(root, {name: it for name, it in files.items() if "train" in name})
    report = build(root, out, channels="keep", no_shuffle=True, fail_on="unused_data")
    assert report.splits == {"test": 2, "train": 3}
    found = [*records(out).values(), *records(out, "test").values()]
    assert [it["label"] for it in found] == labels.tolist()
    assert (np.stack([it["image"][:, :, 0] for it in found]) == images).all()
    draw(root, {"train-images-idx3-ubyte": idx(images[:3])[:-1]})
    assert "cut short" in refusal(root)
    draw(root, {"train-images-idx3-ubyte": idx(images)})
    assert "has 5 images" in refusal(root)


def test_layout_says_what_paths_mean(tmp_path):
    root = draw(tmp_path, "seg_train/p1/cat/a.jpg seg_test/p2/dog/b.jpg other/c.jpg")
    rows, notes = read(
        root,
        layout="seg_{split}/{patient}/{label}/*",
        split_by="patient",
        keep_columns="stem,folder",
    )
    assert [(it.split, it.label, it.split_by, it.meta) for it in rows] == [
        ("test", "dog", "p2", {"stem": "b", "folder": "dog"}),
        ("train", "cat", "p1", {"stem": "a", "folder": "cat"}),
    ]
    assert (notes.passed_over, notes.findings) == (1, [])
    assert "matches no image" in refusal(root, layout="{label}/*.png")
    assert "one word in each pair" in refusal(root, layout="{label/*")


def test_layout_gives_columns_to_a_template(tmp_path):
    options = {"layout": "{split}/{id}_img.png", "mask_template": "{split}/{id}_y.png"}
    root = draw(tmp_path, "val/1_img.png", {"val/1_y.png": MASK})
    found, notes = described(root, **options)
    assert (found, notes.files) == ({"val/1_img.png": "val 1_y.png"}, {"image": 1, "mask": 1})


def test_a_template_takes_its_masks_out_of_the_images(tmp_path):
    root = draw(tmp_path / "set", "a.jpg", {"a_y.png": MASK})
    for template in ("{stem}_y.png", "set/{stem}_y.png"):
        assert described(root, mask_template=template)[0] == {"a.jpg": "a_y.png"}


@pytest.mark.parametrize("glob", ["cat/2.jpg", "./cat/2.*", "c?t/2*", "*/cat/2.jpg"])
def test_files_are_ignored_by_pattern(tmp_path, glob):
    table = {"l.csv": "path,label\ncat/1.jpg,a\ncat/2.jpg,a\ndog/1.jpg,b\ndog/2.jpg,b"}
    found, notes = described(draw(tmp_path, CLASSES), ignore_files=[glob, "dog/"])
    assert (found, notes.passed_over) == ({"cat/1.jpg": "cat"}, 3)
    found, notes = described(draw(tmp_path, table), ignore_files=[glob, "dog/"])
    assert (found, notes.skipped) == ({"cat/1.jpg": "a"}, 3)


def test_the_datasets_of_emnist_are_not_merged(tmp_path):
    for name, count in (("digits", 3), ("letters", 2)):
        for split in ("train", "test"):
            start = f"emnist-{name}-{split}"
            images, labels = idx(noise(count, count, 4, 6)), idx(np.ones(count, np.uint8))
            files = {f"{start}-images-idx3-ubyte": images, f"{start}-labels-idx1-ubyte": labels}
            draw(tmp_path / "raw", files)
    results = run_each_command(refusal(tmp_path / "raw"), tmp_path)
    assert [it["splits"] for it in results] == [{"test": 3, "train": 3}, {"test": 2, "train": 2}]


def test_folders_that_are_too_deep_are_refused_by_name(tmp_path):
    folder = draw(tmp_path, CLASSES)
    for _ in range(150):
        (folder := folder / "d").mkdir()
    assert "below d/d/d/ go deeper than the limit of 100" in refusal(tmp_path)
    assert len(described(tmp_path, ignore_files="d")[0]) == 4
