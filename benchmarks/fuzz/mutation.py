"""Changes an input's structure. Changed bytes alone seldom get past a parser."""

import contextlib
import io
import json
from random import Random
from typing import Any

from google.protobuf import json_format
from pyarrow import parquet

from benchmarks.fuzz.seeds import JSON, any_value, as_parquet, request_of

_ODD: list[Any] = [None, True, False, 0, -1, 1, 3.0, 0.5, 99_999, 100_000, 2**31, 2**63, 10**400]
_ODD += [1e308, float("nan"), float("inf"), 4111111111111111, [], {}, [[]], [{}], [None]]
_ODD += ["", " ", "\ud800", "\0", "a\nb", "é" * 256, "x" * 257, "1", "1e999", "[", "{}", "[1e999]"]
_ODD += ["0001-01-01T00:00:00+01:00", "2199-12-31T23:59:59.9999999Z", "1970-01-01T00:00:00Z"]
_DEPTHS = (1, 2, 30, 99, 100, 101, 300)


class Mutator:
    def __init__(self, target: str, words: list[str], seeds: list[bytes]) -> None:
        self._is_otlp, self._words, self._seeds = target == "otlp", words, seeds
        self._random = Random()

    def mutate(self, data: bytes, most: int, random: Random) -> bytes | None:
        """None leaves it to libFuzzer, as for a third of inputs and for any that is broken."""
        self._random = random
        if random.random() < 1 / 3:
            return None
        for source in (data, random.choice(self._seeds)):
            with contextlib.suppress(Exception):  # any library's refusal of what we made up
                changed = self._request(source) if self._is_otlp else self._file(source)
                return changed if len(changed) <= most else None
        return None

    def _file(self, data: bytes) -> bytes:
        if data.startswith(b"PAR1"):
            (seed,) = (seed for seed in self._seeds if seed.startswith(b"PAR1"))
            return as_parquet(
                self._changed(parquet.ParquetFile(io.BytesIO(seed)).read().to_pylist())
            )
        lines = [data] if data.startswith((b"[\n", b"{\n")) else data.split(b"\n")
        at = self._random.randrange(len(lines))
        lines[at] = self._text(self._changed(json.loads(lines[at]))).encode()
        return b"\n".join(lines)

    def _request(self, data: bytes) -> bytes:
        flags, body = data[0], data[1:]
        if flags & JSON:
            return data[:1] + self._text(self._changed(json.loads(body))).encode()
        fields = json_format.MessageToDict(request_of(flags).FromString(body))
        changed = json_format.ParseDict(self._changed(fields), request_of(flags))
        return data[:1] + bytes(changed.SerializeToString())

    def _text(self, value: Any) -> str:
        """Now and then with a text made as deep as Python can just read, or not."""
        text = json.dumps(value, indent=1 if self._random.random() < 0.03 else None)
        if self._random.random() < 0.05:
            depth = self._random.randrange(900, 1_010)
            return text.replace(json.dumps(self._leaf(value)), "[" * depth + "]" * depth, 1)
        return text

    def _leaf(self, value: Any) -> Any:
        while value and isinstance(value, dict | list):
            value = self._random.choice([*value.values()] if isinstance(value, dict) else value)
        return value

    def _changed(self, value: Any) -> Any:
        random = self._random
        if random.random() < 0.04:
            return self._other(value)
        if isinstance(value, dict) and value:
            name = random.choice(list(value))
            if "attributes" in value and random.random() < 0.8:
                told = _plain({"kvlistValue": {"values": value["attributes"]}})
                pairs = any_value(self._changed(told))["kvlistValue"]["values"]
                return value | {"attributes": pairs}
            if name == "body":
                return value | {name: any_value(self._changed(_plain(value[name])))}
            if (roll := random.random()) < 0.12:
                return value | {self._word(): self._other(value[name])}
            if roll < 0.2:
                rest = {key: one for key, one in value.items() if key != name}
                return rest | ({self._word(): value[name]} if roll < 0.16 else {})
            return value | {name: self._changed(value[name])}
        if isinstance(value, list) and value:
            at = random.randrange(len(value))
            middle = random.choice([[], [value[at]] * 2]) if random.random() < 0.1 else None
            middle = [self._changed(value[at])] if middle is None else middle
            return [*value[:at], *middle, *value[at + 1 :]]
        if isinstance(value, str) and value[:1] in ("{", "["):
            with contextlib.suppress(ValueError):
                return self._text(self._changed(json.loads(value)))
        return self._other(value)

    def _other(self, value: Any) -> Any:
        random = self._random
        match random.randrange(8):
            case 0 | 1:
                return self._word()
            case 2:
                return {self._word(): value}
            case 3:
                for _ in range(random.choice(_DEPTHS)):
                    value = [value]
                return value
            case 4:
                return f"{value} {self._word()}" if isinstance(value, str) else self._text(value)
        return random.choice(_ODD)

    def _word(self) -> str:
        word = self._random.choice(self._words)
        return f"{word}.0.{self._word()}" if self._random.random() < 0.05 else word


def _plain(value: dict[str, Any]) -> Any:
    """The opposite of `any_value`."""
    if "kvlistValue" in value:
        return {p["key"]: _plain(p["value"]) for p in value["kvlistValue"].get("values", [])}
    if "arrayValue" in value:
        return list(map(_plain, value["arrayValue"].get("values", [])))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)
