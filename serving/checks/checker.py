"""Shows each step of an attempt to the checks, once."""

from collections.abc import Sequence
from typing import Any

from forewarn.schemas.cuts import is_cut
from forewarn.schemas.events import Start, Step, as_json
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.tools import read_tools
from forewarn.serving.checks import tools, words
from forewarn.serving.checks.failures import Streak
from forewarn.serving.checks.ids import Known
from forewarn.serving.checks.loops import Loops
from forewarn.serving.checks.names import Evidence, Hit, Result, span
from forewarn.serving.checks.noise import call_text, is_sleep
from forewarn.serving.checks.results import classify, text_of
from forewarn.serving.quotes import quote_result, quote_step

FRUITLESS_CALLS = 3
"""A run that ends after so many has nothing to go on."""

NO_EVIDENCE = Evidence()

_ORDINARY = Evidence(result="ok")
_SLEEP_BYTES = 120


class Checker:
    """It holds digests, words with digits in them, and short quotes."""

    __slots__ = (
        "_ending",
        "_fruitless",
        "_known",
        "_loops",
        "_streak",
        "_tools",
        "_unanswered",
        "_written",
    )

    def __init__(self, start: Start | None) -> None:
        self._loops, self._known = Loops(), Known()
        self._streak: Streak | None = None
        self._tools = tools.declared(start.tools) if start and start.tools else None
        self._written: Hit | None = None
        """A call in a message. Some frameworks do make those, so the next step decides."""
        self._ending: Hit | tuple[int, str] | None = None
        """Of the last step: its error, or its number and the end of its words."""
        self._unanswered: Hit | None = None
        """Of a last call whose error was transient, and so no answer for the agent to pass on."""
        self._fruitless: tuple[int, int, str] | None = None
        """The last calls that found nothing: how many, the first, and a quote of the last."""
        if start is None or not start.task:
            self._known.give_up()
        else:
            self._known.learn(text_of(f"{start.task} {start.instructions} {start.tags or ''}"))
            self._known.learn(self._tools.words if self._tools else b"")

    def look(self, step: Step, incomplete: bool = False) -> Evidence:
        """A pending step changes nothing. With `incomplete`, earlier text may be missing."""
        hits: list[Hit | None] = []
        tool, arguments, thought, message = step.tool, step.arguments, step.thought, step.message
        by_user = step.role != "agent" or step.agent == "user"
        if step.role == "system" and not tool and self._takes_tools(step.result):
            return NO_EVIDENCE
        if type(arguments) is not dict:
            arguments = as_json(arguments)
        if incomplete and step.phase == "done":
            self._known.give_up()
        if not by_user:
            if thought and len(thought) >= words.REPEATED_CHARACTERS:
                hits.append(words.repeated_text(step, thought))
            if message and len(message) >= words.REPEATED_CHARACTERS:
                hits.append(words.repeated_text(step, message))
            if tool and self._tools:
                hits.append(self._tools.check(step, tool, arguments))
            if tool and type(arguments) is dict and not incomplete:
                hits.append(self._known.check(step, arguments))
        result = None
        if step.phase == "done":
            if message:
                self._known.learn(text_of(message))
            if tool or step.result is not None or step.error:
                result = self._after_call(step, arguments, hits)
            elif text := message or thought:
                self._after_words(step, text, by_user, hits)
        repeated = result is not None and self._loops.repeats
        if any(hits) or repeated or result not in ("ok", None):
            return Evidence([hit for hit in hits if hit], result, repeated)
        return _ORDINARY if result else NO_EVIDENCE

    def at_end(self) -> Sequence[Hit]:
        """For a run that says that it has finished."""
        if isinstance(ending := self._ending, Hit):
            return [ending]
        if self._written:
            return [self._written]
        if ending and (hit := words.plan(*ending)):
            return [hit]
        if self._unanswered:
            return [self._unanswered]
        if self._fruitless and self._fruitless[0] >= FRUITLESS_CALLS:
            count, first, quote = self._fruitless
            reason = f"the run ended after {count} calls in a row that found nothing, {quote}"
            return [Hit("ended-on-nothing", first, reason)]
        return ()

    def _takes_tools(self, result: Any) -> bool:
        """A system's step may list the tools anew, for an agent whose tools change."""
        if type(result) is not dict or result.keys() != {"tools"}:
            return False
        listed = [] if is_cut(result) else read_tools(result["tools"])
        self._tools = tools.declared(listed) if listed else None
        self._known.learn(self._tools.words if self._tools else b"")
        return True

    def _after_call(self, step: Step, arguments: Any, hits: list[Hit | None]) -> Result:
        self._written = self._ending = self._unanswered = None
        # Without a tool, the words are the action.
        call = call_text(step.tool or "", arguments if step.tool else step.message or step.thought)
        text = b"" if step.result is None else text_of(step.result)
        if step.error and step.error is not True:
            text = text_of(step.error) + b"\n" + text
        if step.result is None and not step.error:
            self._known.give_up()
        self._known.learn(b"%b %b" % (call, text))
        result = classify(step, text)
        failed = result != "ok" and result != "empty"
        if not failed and len(call) < _SLEEP_BYTES and is_sleep(step.tool or "", arguments):
            if self._streak:
                self._streak.slept = True
            hits.append(self._loops.after_sleep(step))
            return result
        hits.append(self._loops.after_call(step, call, text, failed))
        if result == "ok":
            self._streak = None
            if text:  # a call that only hands in the answer has no result
                self._fruitless = None
            return result
        quote = f"{quote_step(step)} with {quote_result(step)}"
        if result in ("empty", "missing"):
            count, first, _ = self._fruitless or (0, step.step, "")
            self._fruitless = count + 1, first, f"{span(first, step.step)}, the last {quote}"
        if not failed:
            self._streak = None
            return result
        self._streak = self._streak or Streak(step.step)
        hits.append(self._streak.after(step, call, text, result))
        if not step.tool:
            hits.append(words.refused_words(step) if result == "failed" else None)
        elif self._tools is None:
            hits.append(tools.refused_tool(step, text))
        self._ending = Hit("ended-on-error", step.step, f"the run ended on a failed call, {quote}")
        self._unanswered = self._ending if result == "transient" else None
        return result

    def _after_words(self, step: Step, text: str, by_user: bool, hits: list[Hit | None]) -> None:
        if not (
            by_user and text.lstrip().startswith(("Observation", "<tool_res", "<function_res"))
        ):
            hits.append(self._written)
        if by_user:
            self._written = self._ending = self._fruitless = self._unanswered = None
            if self._loops.after_user(step, text):
                self._streak = None
        else:
            hits.append(self._loops.after_words(step, text))
            self._written = words.written_call(step, text, self._tools or ())
            self._ending = step.step, SECRETS.of(text)[-words.ENDING_CHARACTERS :]
