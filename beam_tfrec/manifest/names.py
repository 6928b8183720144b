"""What the name of a file or a folder suggests. Only its content can decide."""

import re

from beam_tfrec.manifest.cells import folded
from beam_tfrec.model.splits import words_in

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
"""Hugging Face's names for the table that speaks for its folder."""

_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r", "__pycache__"}
_ABOUT_THE_DATASET = re.compile(
    r"(?:read_?me|licen[cs]es?|copying|copyright|citation|changelog|authors|notice|credits"
    r"|attributions?|makefile|dockerfile)(?![a-z_]|.*\.(?:xml|jsonl?)$).*|requirements\.txt",
    re.IGNORECASE,
)
_PROSE_AND_PROGRAMS = re.compile(
    r"\.(?:md|rst|pdf|docx?|pptx?|rtf|html?|bib|cff|tex|log|url|ipynb|pyc?|sh|bat|m|r|js|c|cpp|h)$",
    re.IGNORECASE,
)
_PROGRAM = re.compile(r"\.(?:py|ipynb|sh|bat|m|r|js|c|cpp)$", re.IGNORECASE)
_TRAINING_OUTPUT = re.compile(
    r"events\.out\.tfevents.*|.*\.(?:pth?|ckpt|safetensors|onnx|h5|keras|weights|tflite|pb)"
    r"|.*\.ckpt[.-].*",
    re.IGNORECASE,
)
_OF_A_PROJECT = re.compile(
    r"(?:asset|doc|fig|figure|resource|plot|run|result|output|log|checkpoint|prediction|report|demo"
    r"|example|sample|screenshot|notebook|experiment|visuali[sz]ation)s?\d*"
    r"|media|static|misc|wandb|mlruns|lightninglogs"
)
_IMAGES = re.compile(
    r"(jpe?g|png|raw|rgb|input|original|all)?(images?|imgs?)(dir|tr|ts|part)?\d*|leftimg8bit"
)
_ONLY_FILES = re.compile(r"jpe?gs?|pngs?|photos|pictures|pics|frames|rgb|raw|data|dataset|files")
_MASKS = re.compile(
    r"(gt|seg|binary|label|class)?(masks?|labels?)(tr|ts)?|anns?(dir)?|annotations?|gt|trimaps"
    r"|segmentations?(class(png|aug|raw)?|object|maps?)?|groundtruths?"
)
_MASK_WORD = re.compile(
    r"\w*masks?|seg|segs|segm|segmaps?|segmentations?|gt|groundtruths?|truth|labels?|anno?"
    r"|\w*annot\w*|trimaps?|semantic|instances?|manual|mattes?"
)
_ANNOTATION_WORD = re.compile(
    r"\w*labels?|\w*annot\w*|annos?|gt|groundtruths?|truth|b?box(es)?|captions?|keypoints?"
    r"|landmarks?|joints|poses?|targets?|polygons?"
)


def is_hidden(name: str) -> bool:
    """Whether a name is of a file that systems and tools leave in folders."""
    return name[0] == "." or name.lower() in _SYSTEM_FILES


def is_about_the_dataset(name: str) -> bool:
    """Whether a name is of a README or a licence, which may well credit every image by name."""
    return _ABOUT_THE_DATASET.fullmatch(name) is not None


def is_document(name: str) -> bool:
    return is_about_the_dataset(name) or _PROSE_AND_PROGRAMS.search(name) is not None


def is_a_program(name: str) -> bool:
    return _PROGRAM.search(name) is not None


def is_training_output(name: str) -> bool:
    """Whether a name is of weights or TensorBoard's log. PyTorch and HDF5 may hold labels too."""
    return _TRAINING_OUTPUT.fullmatch(name) is not None and not mentions_annotations(name)


def is_of_a_project(name: str) -> bool:
    """Whether a folder's name is one such as docs or runs. Any of those could also be a class."""
    return _OF_A_PROJECT.fullmatch(folded(name)) is not None


def is_an_example(name: str) -> bool:
    """Whether a name is like Kaggle's sample_submission.csv, whose labels mean nothing."""
    return "submission" in name.lower()


def holds_images(name: str) -> bool:
    """Whether a folder's name is one such as JPEGImages or image_2, which is never a class."""
    return _IMAGES.fullmatch(folded(name)) is not None


def says_nothing(name: str) -> bool:
    """Whether a folder's name is one such as photos or raw: a class only beside other classes."""
    return holds_images(name) or _ONLY_FILES.fullmatch(folded(name)) is not None


def holds_masks(name: str) -> bool:
    return _MASKS.fullmatch(folded(name)) is not None


def mentions_masks(text: str) -> bool:
    return any(_MASK_WORD.fullmatch(word.lower()) for word in words_in(text))


def mentions_annotations(text: str) -> bool:
    return any(_ANNOTATION_WORD.fullmatch(word.lower()) for word in words_in(text))


def stem(path: str) -> str:
    """A path or name without its last extension."""
    head, dot, tail = path.rpartition(".")
    return head if dot and "/" not in tail else path
