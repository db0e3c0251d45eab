"""Quotes of steps, for an alarm's reason. They hold no secret."""

import msgspec

from forewarn.schemas.events import Step, as_text
from forewarn.schemas.masking import SECRETS, without_secrets


def excerpt(text: str, length: int = 120) -> str:
    """The start of a text, on one line and without control characters."""
    head = text[: 4 * length]
    if not (line := " ".join(head.split())).isprintable():
        line = " ".join("".join(c if c.isprintable() else " " for c in line).split())
    return line if len(line) <= length and head == text else line[: length - 1] + "…"


def quote_step(step: Step) -> str:
    """What a step did: its call, or else its words."""
    step = SECRETS.of(step)
    if step.tool:
        return f"{excerpt(step.tool, 60)}({excerpt(as_text(step.arguments))})"
    words = step.message or step.thought or as_text(step.error or step.result)
    return f'"{excerpt(words)}"'


def quote_result(step: Step) -> str:
    step = SECRETS.of(step)  # whole, since its result may repeat a password of its call
    text = as_text(step.error if step.error and step.error is not True else step.result)
    return f'"{excerpt(text, 200)}"' if text else "no text"


def about(step: Step, text: str) -> str:
    """A text that may quote any part of the step as it was sent, without its secrets."""
    if (masked := SECRETS.of(step)) is step:
        return SECRETS.text(text)
    return without_secrets(text, msgspec.json.encode(step), msgspec.json.encode(masked))
