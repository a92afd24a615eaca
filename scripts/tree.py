"""Where things are in the checkout."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
ENV = Path(sys.prefix)


def tool(name: str) -> str:
    return str(ENV / "bin" / name)


def sources(*suffixes: str) -> list[Path]:
    """The project's own files, found without git so that a tarball works too."""
    folders = [
        folder
        for folder in ROOT.iterdir()
        if folder.is_dir()
        and folder.name not in ("build", "dist")
        and not folder.name.startswith(".")
    ]
    return sorted(
        path
        for folder in folders
        for path in folder.rglob("*")
        if path.suffix in suffixes
    )
