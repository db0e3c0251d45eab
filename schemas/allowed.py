"""What a field of a form or of the settings allows, in words."""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec import inspect

from forewarn.schemas.fields import NO_SLASH


def allowed(kind: Any) -> str | None:
    """The end of "it must be …", for a plain type and for one that may be None."""
    return _allowed(inspect.type_info(kind))


def fault_of(value: Any, kind: Any, path: str = "") -> str | None:
    """Why a value is not of a type, with the path of the innermost field at fault."""
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        inner = (fault_of(*part) for part in _parts(value, kind, path))
        own = f"`{path}` must be {words}" if (words := allowed(kind)) else None
        return next(filter(None, inner), own or f"{error}{f' - in `{path}`' * bool(path)}")
    return None


def _parts(value: Any, kind: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if get_origin(kind) in (Union, UnionType):
        yield from (part for one in get_args(kind) for part in _parts(value, one, path))
    if isinstance(value, list) and get_origin(kind) is tuple:
        yield from ((item, get_args(kind)[0], f"{path}[{at}]") for at, item in enumerate(value))
    elif isinstance(value, dict) and get_origin(kind) is dict:
        yield from ((item, get_args(kind)[1], f"{path}.{name}") for name, item in value.items())
    elif isinstance(value, dict) and hasattr(kind, "__struct_fields__"):
        for field in (field for field in msgspec.structs.fields(kind) if field.name in value):
            yield value[field.name], field.type, f"{path}.{field.name}".removeprefix(".")


def _allowed(info: inspect.Type) -> str | None:
    match info:
        case inspect.Metadata():
            return _allowed(info.type)
        case inspect.UnionType():
            kinds = [_allowed(t) for t in info.types if not isinstance(t, inspect.NoneType)]
            words = " or ".join(filter(None, kinds)).replace(" or one of ", ", ")
            return words if all(kinds) else None
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, info.values))}"
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            limits = {"at least": info.ge, "above": info.gt, "at most": info.le, "below": info.lt}
            bounds = " and ".join(f"{w} {n:,.12g}" for w, n in limits.items() if n is not None)
            noun = "a whole number" if isinstance(info, inspect.IntType) else "a number"
            return f"{noun} that is {bounds}" if bounds else noun
        case inspect.StrType() if info.max_length and info.pattern in (None, NO_SLASH):
            slash = " with no slash" if info.pattern else ""
            return f"a text of at most {info.max_length:,} characters{slash}"
    return None
