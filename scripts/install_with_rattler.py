"""Installs a conda environment file on a machine that has no conda tool."""

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def install(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    records = await rattler.solve(
        [channel for channel in environment["channels"] if channel != "nodefaults"],
        [rattler.MatchSpec(spec, strict=False) for spec in environment["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, execute_link_scripts=True, show_progress=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_file", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    asyncio.run(install(arguments.environment_file, arguments.prefix))


if __name__ == "__main__":
    main()
