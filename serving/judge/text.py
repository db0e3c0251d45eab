"""Makes users' text safe to stand in a prompt."""

import re

from forewarn.schemas.events import Step
from forewarn.serving.quotes import excerpt

# For servers that tokenise a prompt themselves. Our own tokeniser reads any chat token as text.
_CHAT_TOKEN = re.compile(
    r"<(?=[|\uff5c]|\w+\|>|</?SYS>>|/?(?:s|bos|eos|pad|unk|think|answer|tool_call|tool_response"
    r"|(?:start|end)_of_\w+|extra_id_\d+|SPECIAL_\d+|seed:\w+|endoftext)>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|THINK|gMASK)\])"
)
_BRACKETS = str.maketrans("<>[]", "()()")


def as_quote(text: str, most: int, margin: str) -> str:
    """No line of the result but its first starts without `margin`, so none passes for ours.

    Beyond `most` characters it keeps the start and the end, where a command and its error are.
    """
    if len(text) > most:
        tail = most // 3
        left_out = f" [{len(text) - most:,} characters left out] "
        text = text[: most - tail] + left_out + text[len(text) - tail :]
    return _CHAT_TOKEN.sub(r"\g<0>\\", f"\n{margin}".join(text.strip().splitlines()))


def agent_of(step: Step) -> str:
    """The name under which the model sees a step's agent, and must give it."""
    # Short in bytes, since it must fit into a reply, and with nothing of a chat token's look.
    name = excerpt(step.agent or "", 60).translate(_BRACKETS).encode(errors="replace")[:60]
    return name.decode(errors="ignore").strip() or step.role
