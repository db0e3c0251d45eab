"""The file of tokens. It holds each secret's hash, and never the secret."""

import contextlib
import hashlib
import json
import re
import secrets
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from forewarn.access.grants import Grant, Scope
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Fleet
from forewarn.schemas.files import read_text, replacing

ALL_FLEETS = "*"
MOST_FLEETS = 100

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_HASH = re.compile(r"[0-9a-f]{64}")
# A decision carries its token's name, and these two already decide.
_RESERVED = ("controller", "deadline")
_SECRET = re.compile(r"fw_[\w-]{20,}")
_LOCK_SECONDS = 10


class Entry(Struct, forbid_unknown_fields=True):
    sha256: str
    scopes: Annotated[list[Scope], Meta(min_length=1)]
    fleets: Annotated[list[Fleet], Meta(min_length=1, max_length=MOST_FLEETS)]

    def __post_init__(self) -> None:
        self.sha256 = self.sha256.lower()
        if not _HASH.fullmatch(self.sha256) or self.sha256 == digest(""):
            raise ValueError("`sha256` must be the SHA-256 of a secret, as 64 hex digits")
        if self.fleets != [ALL_FLEETS] and any(ALL_FLEETS in fleet for fleet in self.fleets):
            raise ValueError('`fleets` is either names, with no wildcard, or ["*"] for all')

    def grant(self, name: str) -> Grant:
        fleets = None if self.fleets == [ALL_FLEETS] else frozenset(self.fleets)
        return Grant(name, frozenset(self.scopes), fleets)


class _File(Struct, forbid_unknown_fields=True):
    tokens: dict[str, Any] = {}


def new_secret() -> str:
    return f"fw_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    """A secret is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def to_entry(name: str, fields: Any) -> Entry:
    if _SECRET.match(name):
        raise ForewarnError("a token's name looks like a secret")
    if not _NAME.fullmatch(name):
        raise ForewarnError(
            f"a token's name is up to 64 letters, digits and `._@-`, got {name[:80]!r}"
        )
    if name.lower() in _RESERVED:
        raise ForewarnError(f"no token can be named `{name}`: Forewarn decides under that name")
    try:
        return msgspec.convert(fields, Entry)
    except msgspec.ValidationError as error:
        raise ForewarnError(f"the token `{name}`: {str(error).replace('`$.', '`')[:300]}") from None


def parse(text: str, path: Path) -> dict[str, Entry]:
    try:
        tables = msgspec.convert(tomllib.loads(text), _File).tokens
        entries = {name: to_entry(name, fields) for name, fields in tables.items()}
    except (ValueError, RecursionError, ForewarnError) as error:
        cause = _SECRET.sub("[a secret]", str(error))[:400]
        raise ForewarnError(f"{path} is no file of tokens: {cause}") from None
    holders: dict[str, str] = {}
    for name, entry in entries.items():
        if (first := holders.setdefault(entry.sha256, name)) != name:
            raise ForewarnError(f"in {path}, the tokens `{first}` and `{name}` have one secret")
    return entries


def read(path: Path) -> dict[str, Entry]:
    return parse(read_text(path), path)


@contextlib.contextmanager
def editing(path: Path) -> Iterator[dict[str, Entry]]:
    """One editor at a time, or a `create` could bring back what a `revoke` has just removed."""
    import filelock  # the Triton image goes without it

    try:
        with filelock.FileLock(f"{path.resolve()}.lock", timeout=_LOCK_SECONDS):
            mode = path.stat().st_mode if path.exists() else None
            entries = {} if mode is None else read(path)
            yield entries
            with replacing(path) as file:
                file.write("\n".join(map(_table, entries, entries.values())).encode())
                if mode is not None:
                    Path(file.name).chmod(mode)
    except filelock.Timeout:
        raise ForewarnError(f"another command has been editing {path} for too long") from None
    except OSError as error:
        raise ForewarnError(f"cannot write {path}: {error.strerror}") from None


def _table(name: str, entry: Entry) -> str:
    # JSON's strings and arrays are TOML's too, but for this one character.
    lines = [
        f"{field} = {json.dumps(value, ensure_ascii=False)}\n".replace("\x7f", "\\u007f")
        for field, value in msgspec.structs.asdict(entry).items()
    ]
    key = json.dumps(name) if {".", "@"} & set(name) else name
    return f"[tokens.{key}]\n{''.join(lines)}"
