"""Walks a shell's syntax tree in the order in which it runs, and expands its words."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from forewarn.serving.dangerous.files import check_write
from forewarn.serving.dangerous.network import LEAKS, OPENS, is_secret
from forewarn.serving.dangerous.pieces import substitutions
from forewarn.serving.dangerous.scope import NOTHING, Code, Danger, Scope, Stream, names
from forewarn.serving.dangerous.screen import FORK_BOMB, FORKS
from forewarn.serving.dangerous.wrappers import SHELLS, program_name

_QUOTED_LENGTH = 120
_SUBSTITUTIONS = names("command_substitution process_substitution")
_EXPANSIONS = names("simple_expansion expansion")
_JOINED = names("concatenation command_name string translated_string")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?([-=?])([^{}]*+))?\}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_STRING = re.compile(r'\\([\\"$`])|\\\n')
_LINE_END = re.compile(r"(?<![\\\r])\r?\n")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/(?!localhost/|127\.)")


def expand(text: str, scope: Scope) -> str:
    """Fills in the variables that are known, and leaves the others as they are written."""

    def fill(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name in scope.variables:
            scope.budget.spend(1 + len(scope.variables[name]) // 20)
            return scope.variables[name]
        if name in ("HOME", "PWD"):
            return "~" if name == "HOME" else scope.folder or "."
        return found[4] if found[3] in ("-", "=") else found[0]

    return _VARIABLE.sub(fill, text) if "$" in text else text


@dataclass(slots=True)
class Walker:
    source: str
    run: Callable[[list[str], Scope, Stream], Stream]
    read: Callable[[Code, Scope], None]

    def walk(
        self, node: Node, scope: Scope, stdin: Stream, redirects: Sequence[Node] = ()
    ) -> Stream:
        """Returns the node's output. The grammar puts a last command's `redirects` outside it."""
        kind, children = node.type, node.named_children
        if kind == "command":
            return self._command(node, scope, stdin, redirects)
        if kind == "redirected_statement" and not children[0].type.endswith("_redirect"):
            return self.walk(children[0], scope, stdin, [*children[1:], *redirects])
        if kind == "redirected_statement":
            return self._command(node, scope, stdin, redirects)
        if kind == "pipeline":
            return self._pipeline(node, scope, stdin, redirects)
        if kind == "list":
            return self._list(node, scope, stdin, redirects)
        if redirects:
            stdin = self._redirect(redirects, [], scope, stdin)
            return self._after_heredocs(redirects, scope, self.walk(node, scope, stdin))
        if kind == "variable_assignment":
            value = self._word(children[1], scope) if len(children) > 1 else ""
            scope.variables[self._text(children[0])] = value
            return NOTHING
        if kind == "for_statement":
            values = [self._word(value, scope) for value in children[1:-1]]
            scope.variables[self._text(children[0])] = _any_of(values)
            children = children[-1:]
        elif kind == "function_definition":
            if bomb := FORK_BOMB.match(self.source, node.start_byte):
                raise Danger(FORKS, bomb[0])
        elif kind == "subshell" or kind in _SUBSTITUTIONS:
            scope = scope.child()
        outputs = [self.walk(child, scope, stdin) for child in children]
        text = "\n".join([output.text for output in outputs if output.text])
        scope.budget.spend(len(text) // 1_000)
        return Stream(text, any(output.secret for output in outputs))

    def _list(self, node: Node, scope: Scope, stdin: Stream, redirects: Sequence[Node]) -> Stream:
        # A chain of `&&` nests to the left, as deep as it is long.
        later: list[Node] = []
        while node.type == "list":
            node, *rest = node.named_children
            later += reversed(rest)
        last, *earlier = [*later, node]
        for command in reversed(earlier):
            self.walk(command, scope, stdin)
        return self.walk(last, scope, stdin, redirects)

    def _pipeline(
        self, node: Node, scope: Scope, stream: Stream, redirects: Sequence[Node]
    ) -> Stream:
        *earlier, last = [child for child in node.named_children if child.type != "comment"]
        try:
            for stage in earlier:
                stream = self.walk(stage, scope, stream)
            return self.walk(last, scope, stream, redirects)
        except Danger as danger:
            if danger.command in (text := self._text(node)) and len(text) <= _QUOTED_LENGTH:
                danger.command = text
            raise

    def _command(self, node: Node, scope: Scope, stdin: Stream, outer: Sequence[Node]) -> Stream:
        words: list[str] = []
        redirects = [*outer]
        try:
            end = node.start_byte
            for child in node.named_children:
                # After a long pipeline, the grammar may join the next line to the last command.
                if _LINE_END.search(self.source, end, child.start_byte + 1):
                    self.run(words, scope, stdin)
                    last = max(part.end_byte for part in (node, *outer))
                    self.read(Code("shell", self.source[end:last].lstrip()), scope)
                    return NOTHING
                end = child.end_byte
                if child.type.endswith("_redirect"):
                    redirects.append(child)
                elif child.type == "subshell":
                    self.walk(child, scope, stdin)
                elif self.source[child.start_byte] in "$`":
                    words += self._word(child, scope).split()
                else:
                    words.append(self._word(child, scope))
            stdin = self._redirect(redirects, words, scope, stdin)
            output = self.run(words, scope, stdin)
            for redirect in redirects:
                if redirect.type == "file_redirect" and _SOCKET.search(self._text(redirect)):
                    if words and program_name(words[0]) in SHELLS:
                        raise Danger(OPENS)
                    if output.secret:
                        raise Danger(LEAKS)
        except Danger as danger:
            end = max(part.end_byte for part in (node, *outer))
            danger.command = danger.command or self.source[node.start_byte : end]
            raise
        return self._after_heredocs(redirects, scope, output)

    def _redirect(
        self, redirects: Sequence[Node], words: list[str], scope: Scope, stdin: Stream
    ) -> Stream:
        """The input. Adds to `words` those that the grammar counts as part of a redirection."""
        for node in redirects:
            if node.type == "heredoc_redirect":
                words += [self._word(w, scope) for w in node.children_by_field_name("argument")]
                self._redirect(node.children_by_field_name("redirect"), words, scope, stdin)
                stdin = self._heredoc(node, scope)
                continue
            parts = [part for part in node.named_children if part.type != "file_descriptor"]
            target, *more = [self._word(part, scope) for part in parts] or [""]
            words += more
            operator = self._text(node).lstrip("0123456789")
            if operator.startswith("<"):
                is_text = operator.startswith(("<<<", "< <("))
                stdin = Stream(target) if is_text else Stream("", is_secret(target))
            elif not (operator.startswith(">>") and target.startswith("/etc")):
                check_write(target)
        return stdin

    def _heredoc(self, node: Node, scope: Scope) -> Stream:
        parts = {child.type: child for child in node.named_children}
        body = self._text(parts["heredoc_body"]) if "heredoc_body" in parts else ""
        if any(quote in self._text(parts["heredoc_start"]) for quote in "'\"\\"):
            return Stream(body)
        # The grammar does not see backticks in a heredoc.
        for command in substitutions(body):
            self.read(Code("shell", command), scope.child())
        return Stream(expand(body, scope))

    def _after_heredocs(self, redirects: Sequence[Node], scope: Scope, output: Stream) -> Stream:
        """The grammar puts the rest of a heredoc's first line inside the redirection."""
        for node in redirects:
            if node.type == "heredoc_redirect":
                for child in node.named_children:
                    if child.type == "pipeline":
                        output = self.walk(child, scope, output)
                if right := node.child_by_field_name("right"):
                    output = self.walk(right, scope, NOTHING)
        return output

    def _word(self, node: Node, scope: Scope, quoted: bool = False) -> str:
        kind, text = node.type, self._text(node)
        if kind == "word" or kind == "string_content":
            escape = _ESCAPE_IN_STRING if quoted else _ESCAPE
            return escape.sub(r"\1", text) if "\\" in text else text
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            return text[2:-1].replace("\\n", "\n").replace("\\t", "\t").replace("\\'", "'")
        if kind in _JOINED or kind == "variable_assignment":
            quoted = kind == "string"
            parts: list[str] = []
            position = node.start_byte + quoted
            for child in node.named_children:
                parts += self.source[position : child.start_byte], self._word(child, scope, quoted)
                position = child.end_byte
            return "".join(parts) + self.source[position : node.end_byte - quoted]
        if kind == "array":
            return _any_of([self._word(child, scope) for child in node.named_children])
        output = self.walk(node, scope, NOTHING) if node.named_child_count else NOTHING
        if kind in _EXPANSIONS:
            return expand(text.replace("[@]", ""), scope)
        return output.text or text

    def _text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte]


def _any_of(values: list[str]) -> str:
    return values[0] if len(values) == 1 else "{" + ",".join(values) + "}"
