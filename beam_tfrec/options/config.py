"""The --config file: the options of `build` under the same names, in TOML."""

import tomllib
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.options import DEFINITIONS
from beam_tfrec.storage import paths


class Config(NamedTuple):
    """The contents of a --config file: manifests, output, options and flags for Beam."""

    folder: str
    """The file's folder.

    Relative paths start here, since a scheduler's working folder is anywhere.
    """
    manifests: list[str]
    output: str | None
    options: dict[str, object]
    beam_flags: list[str]


def read_config(file: paths.PathLike) -> Config:
    path = paths.absolute(file)
    try:
        loaded = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise UsageError(f"--config: there is no file {path}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    folder = paths.parent(path)
    settings = {name.replace("-", "_"): value for name, value in loaded.items()}
    for name, value in settings.items():
        if name == "output" or (name in DEFINITIONS and DEFINITIONS[name].is_path):
            listed = [paths.absolute(item, folder) for item in _listed(value)]
            settings[name] = listed if isinstance(value, list) else listed[0]
    for name in settings.keys() & {"transform", "batch_transform"}:
        module, _, function = str(settings[name]).rpartition(":")
        beside = paths.absolute(module.removesuffix(".py") + ".py", folder)
        if module and storage.stat(beside):
            settings[name] = f"{beside}:{function}"
    manifests = _listed(settings.pop("manifests", []))
    output = settings.pop("output", None)
    options = {name: settings.pop(name) for name in DEFINITIONS if name in settings}
    beam_flags = [f"--{name}={part}" for name, value in settings.items() for part in _listed(value)]
    return Config(folder, manifests, output, options, beam_flags)


def _listed(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items]
