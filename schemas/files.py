"""Small text files that users write."""

from pathlib import Path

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
