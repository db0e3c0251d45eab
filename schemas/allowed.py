"""What a field of a form or of the settings allows, in words."""

from typing import Any

from msgspec import inspect

from forewarn.schemas.fields import NO_SLASH


def allowed(kind: Any) -> str | None:
    """The end of "it must be …", for a plain type and for one that may be None."""
    return _allowed(inspect.type_info(kind))


def _allowed(info: inspect.Type) -> str | None:
    match info:
        case inspect.Metadata():
            return _allowed(info.type)
        case inspect.UnionType():
            kinds = [_allowed(t) for t in info.types if not isinstance(t, inspect.NoneType)]
            return " or ".join(filter(None, kinds)) if all(kinds) else None
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, info.values))}"
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            limits = {"at least": info.ge, "above": info.gt, "at most": info.le, "below": info.lt}
            bounds = " and ".join(f"{w} {n:,.10g}" for w, n in limits.items() if n is not None)
            noun = "a whole number" if isinstance(info, inspect.IntType) else "a number"
            return f"{noun} that is {bounds}" if bounds else noun
        case inspect.StrType() if info.max_length and info.pattern in (None, NO_SLASH):
            slash = " with no slash" if info.pattern else ""
            return f"a text of at most {info.max_length:,} characters{slash}"
    return None
