"""Small text files that users write, and the files that commands write for them."""

import contextlib
import secrets
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from forewarn.schemas.errors import ForewarnError

TEXT_CHARACTERS = 2**22


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(TEXT_CHARACTERS + 1)
    except OSError as error:
        raise ForewarnError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a mark decodes to this
        raise ForewarnError(f"{path} is not UTF-8: save it as UTF-8")
    if len(text) > TEXT_CHARACTERS:
        raise ForewarnError(f"{path} is longer than {TEXT_CHARACTERS:,} characters")
    return text


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole when the block ends, or stays as it was."""
    if path.exists() and not path.is_file():
        raise ForewarnError(f"cannot write {path}: it is not a plain file")
    partial = path.resolve().with_name(f".{path.name[:100]}.{secrets.token_hex(4)}")
    try:
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as file:
                yield file
            partial.replace(path.resolve())
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ForewarnError(f"cannot write {path}: {error.strerror}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ForewarnError(f"{path} is not TOML: {error}") from None


def make_private_folder(folder: Path) -> None:
    """Closes it to all but its owner, and also its parent if that is new. Raises OSError."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)
