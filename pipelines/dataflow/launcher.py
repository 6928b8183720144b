"""The Flex Template's entry point. Dataflow passes every parameter as --name=value."""

import shlex
import sys

from beam_tfrec.cli.main import main


def to_command(parameters: list[str]) -> list[str]:
    """`manifests` and `options` each hold several words. All else is a flag as it stands."""
    command = ["build"]
    for parameter in parameters:
        name, _, value = parameter.partition("=")
        command += shlex.split(value) if name in ("--manifests", "--options") else [parameter]
    return command


if __name__ == "__main__":
    sys.exit(main(to_command(sys.argv[1:])))
