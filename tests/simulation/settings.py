"""The options, lists and code that a life builds with. It draws some, and changes them."""

import inspect
from dataclasses import dataclass, fields, replace

from tests.simulation import users_code
from tests.simulation.inputs import CLASSES, CODES, MASK_COLORS
from tests.support.data import put

SPLITS = "train=0.6,test=0.4"


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[str, ...]

    def __str__(self):
        return f"{self.column}{self.operator}{','.join(self.values)}"


@dataclass(frozen=True)
class Settings:
    """The members down to `recheck` are the options of the same names."""

    resize: str | None = None
    channels: str = "rgb"
    image_encoding: str = "raw"
    compression: str = "none"
    partition_by: str | None = None
    max_per_class: int | None = None
    sample: str | None = None
    duplicates: str = "collapse"
    seed: int = 0
    num_shards: int = 2
    max_shrink: str = "100%"
    recheck: str = "all"

    tile: tuple[int, int] | None = None
    tile_overlap: int = 0
    tile_edges: str = "shift"
    tile_keep: str = "all"
    clip_frames: int = 4
    clip_fps: int = 10
    clips: str = "all"
    named_images: tuple[str, ...] = ()
    kept_columns: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    excluded: tuple[str, ...] = ()
    class_map: tuple[tuple[str, str], ...] = ()
    transform: str | None = None
    has_model: bool = False
    has_code_version: bool = False
    amount: int = 1
    """A number that the users' code reads from a file beside it."""

    @property
    def choices(self):
        return self.where, self.excluded, self.class_map, self.max_per_class, self.sample

    @property
    def has_limits(self):
        return bool(self.max_per_class or self.sample)


_MEMBERS = [member.name for member in fields(Settings)]
_AS_THEY_ARE = _MEMBERS[: _MEMBERS.index("recheck") + 1]
_NAMED_IMAGES = {"depth_map": "depth/{path}:values", "large": "large/{path}:photo"}


def _conditions(kind, chance):
    conditions = [
        Condition("day", chance.choice([">=", "<="]), (str(chance.randrange(9, 11)),)),
        Condition("code", "=", tuple(chance.sample(CODES[:-1], 3))),
        Condition("code", "!=", (chance.choice(CODES[:-1]),)),
        Condition("split", "=", ("train",)),
    ]
    if kind.classes_of:
        conditions.append(Condition("label", "=", tuple(chance.sample(CLASSES, 2))))
        conditions.append(Condition("label", "!=", (chance.choice(CLASSES),)))
    return tuple(chance.sample(conditions, chance.choice([0, 1, 1, 2])))


def _class_map(kind, chance):
    lines = []
    if kind.classes_of:
        lines += [("ant", "cat"), ("bee", ""), ("cat", "asp")]
    if kind.masks == "colors":
        lines += [("tree", "sky"), ("road", "")]
    if kind.masks == "indices" and not kind.classes_of:
        lines += [("3", "1"), ("2", "")]
    return tuple(chance.sample(lines, min(len(lines), chance.choice([0, 1, 1, 2]))))


def _alternatives(kind, chance, keys):
    """For each member of `Settings` that suits this kind of dataset, the values to draw from."""
    found = {
        "resize": [None, "shorter:8", "longer:16", "crop:8x8", "pad:16x16", "stretch:8x16"],
        "channels": ["rgb", "rgb", "gray", "keep"],
        "image_encoding": ["raw", "png", "original", "jpeg"],
        "compression": ["none", "gzip", "zlib"],
        "partition_by": [None, "day"],
        "sample": [None, "3", "60%"],
        "seed": [0, 1],
        "num_shards": [1, 2, 3],
        "max_shrink": ["100%", "30%"],
        "recheck": ["all", "changed"],
        "kept_columns": [(), ("code",), ("day:int", "code")],
        "where": [_conditions(kind, chance)],
        "excluded": [(), *(tuple(chance.sample(keys, count)) for count in (1, 2, 3))],
        "class_map": [_class_map(kind, chance)],
    }
    if kind.classes_of:
        found["max_per_class"] = [None, 1, 2]
    if kind.classes_of != "boxes":
        found["duplicates"] = ["collapse", "keep"]
    if kind.is_video:
        found |= {"clip_frames": [2, 4], "clip_fps": [10, 5], "clips": ["all", "first", "center"]}
    else:
        found |= {
            "tile": [None, (12, 12), (8, 16), (10, 14)],
            "tile_overlap": [0, 2],
            "tile_edges": ["shift", "pad", "drop"],
            "tile_keep": ["all", "nonblank"],
            "named_images": [(), ("depth_map",), ("depth_map", "large")],
        }
        if kind.masks or kind.classes_of == "boxes":
            found["tile_keep"].append("annotated")
    if kind.has_code:
        found |= {
            "transform": [None, "brighten", "both_ways"],
            "has_model": [False, True],
            "has_code_version": [False, True, True],
            "amount": [1, 2, 3],
        }
    return found


def changed(settings, kind, chance, keys, count):
    """With `count` members drawn anew. `keys` are those that --exclude may name."""
    alternatives = _alternatives(kind, chance, keys)
    names = chance.sample(sorted(alternatives), min(count, len(alternatives)))
    return replace(settings, **{name: chance.choice(alternatives[name]) for name in names})


def options_for(settings, kind, folder):
    """The options of `build`. It writes the lists and the code that they name."""
    options = {name: getattr(settings, name) for name in _AS_THEY_ARE}
    options |= _of_the_kind(kind, folder) | _of_parts(settings, kind) | _of_code(settings, folder)
    if settings.named_images:
        columns = (f"{name}={_NAMED_IMAGES[name]}" for name in settings.named_images)
        options["image_columns"] = ",".join(columns)
    if settings.kept_columns:
        options["keep_columns"] = ",".join(settings.kept_columns)
    if settings.where:
        options["where"] = list(map(str, settings.where))
    if settings.excluded:
        options["exclude"] = put(folder / "excluded.txt", "\n".join(settings.excluded))
    if settings.class_map:
        lines = "\n".join(map(",".join, settings.class_map))
        options["map_classes"] = put(folder / "map.csv", lines)
    return {name: value for name, value in options.items() if value is not None}


def _of_the_kind(kind, folder):
    options = {"stratify": kind.stratify}
    if kind.splits != "given":
        options["splits"] = SPLITS
    if kind.splits == "by patient":
        options["split_by"] = "patient"
    if not kind.classes_of:
        options["label_column"] = "none"
    if kind.masks:
        options["mask_column"] = "mask"
    if kind.masks == "colors":
        lines = (f"{red} {green} {blue} {name}" for name, (red, green, blue) in MASK_COLORS.items())
        options["mask_colors"] = put(folder / "colors.txt", "\n".join(lines))
    return options


def _of_parts(settings, kind):
    if kind.is_video:
        names = ("clip_frames", "clip_fps", "clips")
        return {name: getattr(settings, name) for name in names}
    if not settings.tile:
        return {}
    names = ("tile_overlap", "tile_edges", "tile_keep")
    height, width = settings.tile
    return {"tile": f"{height}x{width}"} | {name: getattr(settings, name) for name in names}


def _of_code(settings, folder):
    module = put(folder / "steps.py", inspect.getsource(users_code))
    put(folder / "amount.txt", str(settings.amount))
    options = {}
    if settings.transform:
        options["transform"] = f"{module}:{settings.transform}"
    if settings.has_model:
        options |= {"batch_transform": f"{module}:embed", "batch_size": 4}
    if options and settings.has_code_version:
        options["code_version"] = f"amount {settings.amount}"
    return options
