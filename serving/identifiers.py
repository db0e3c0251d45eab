"""The words in the name of a tool or an argument."""

import re

_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def name_parts(name: str) -> list[str]:
    """In lower case, whether it is written `order_id`, `orderId` or `OrderID`."""
    return [part.lower() for part in _PARTS.findall(name)]
