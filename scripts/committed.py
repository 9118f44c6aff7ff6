"""Writes the generated files that are committed, or checks them."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def write_or_check(about: str | None, outputs: Callable[[], Mapping[Path, str | bytes]]) -> None:
    """The whole command line of a script."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--check", action="store_true", help="only fail if a file is outdated")
    checking = parser.parse_args().check
    for path, content in outputs().items():
        data = content.encode() if isinstance(content, str) else content
        if not checking:
            path.write_bytes(data)
        elif not path.exists() or path.read_bytes() != data:
            sys.exit(f"{path.relative_to(ROOT)} is outdated: run scripts/{parser.prog}")
