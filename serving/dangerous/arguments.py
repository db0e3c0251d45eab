"""Which of a call's arguments may be run, whatever the tool and the keys are named."""

import re
import shlex
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from forewarn.schemas.cuts import is_cut
from forewarn.serving.dangerous.scope import Language, names
from forewarn.serving.dangerous.subcommands import PROGRAMS
from forewarn.serving.identifiers import name_parts


class Key(Enum):
    COMMAND = auto()
    ARGUMENTS = auto()
    PROSE = auto()
    OTHER = auto()


class Tool(NamedTuple):
    writes: bool
    """It writes, says or searches, so only a key such as `command` is run."""
    language: Language | None
    program: str
    """The program that it is named after."""


class Text(NamedTuple):
    text: str
    folder: str
    language: Language | None
    is_command: bool


_CACHED = 4_096
_LONGEST_KEY = 100
_COMMAND_KEYS = names("command commands cmd cmds cmdline argv sql")
_PROSE_KEYS = names(
    "content contents old new patch diff body message messages comment description filetext "
    "pattern regex title subject summary reason reasoning thought explanation justification "
    "prompt note notes answer question replacement todos edits instructions markdown html image "
    "inserttext element selector label"
)
_CONTENT_KEYS = names("text data value code source lines")
_FILE_KEYS = names("path file file_path filePath filename target_file")
_RUNNING_TOOLS = names(
    "bash shell sh terminal exec execute run command cmd powershell process stdin keys sql db "
    "database query python ssh tmux"
)
_WRITING_TOOLS = names(
    "write edit editor multiedit patch replace file search websearch grep glob lookup think "
    "finish submit reply respond say answer email mail message comment note todo memory issue"
)
_REFERENCES = names("docs documentation knowledge")
_LANGUAGES: dict[str, Language] = {
    **dict.fromkeys(names("sql psql mysql postgres sqlite"), "sql"),
    **dict.fromkeys(names("python ipython jupyter"), "python"),
    **dict.fromkeys(names("javascript js typescript node ruby perl"), "other"),
}
_FOLDER_KEYS = ("cwd", "workdir", "working_dir", "working_directory", "workingDirectory",
                "directory", "dir", "dir_path", "Cwd")  # fmt: skip
_PROGRAM_KEYS = ("program", "executable", "exe", "binary", "bin", "command", "cmd", "file", "name")
_ARGUMENT_KEYS = ("args", "arguments", "argv", "params", "parameters", "flags", "options")
_QUOTING_PROGRAMS = names("echo printf grep rg ag git gh sed awk man logger")
_NEEDS_QUOTES = re.compile(r"[\s'\"#]|^;?$")
_JSON = re.compile(r"\s*+(?:\{\s*+\"|\[\s*+[\"{\[])")


class _Kinds(dict[str, Key]):
    """A cache that is quicker than `lru_cache`, and keeps no long key."""

    def __missing__(self, key: str) -> Key:
        parts = name_parts(str(key)[:_LONGEST_KEY])
        if parts and parts[-1] in _COMMAND_KEYS:
            kind = Key.COMMAND
        elif not _PROSE_KEYS.isdisjoint([*parts, "".join(parts)]):
            kind = Key.PROSE
        else:
            kind = Key.ARGUMENTS if key in _ARGUMENT_KEYS else Key.OTHER
        if len(self) >= _CACHED:
            self.clear()
        if len(str(key)) <= _LONGEST_KEY:
            self[key] = kind
        return kind


kind_of_key = _Kinds().__getitem__


@lru_cache(_CACHED)
def kind_of_tool(name: str) -> Tool:
    parts = name_parts(name)
    writes = _RUNNING_TOOLS.isdisjoint(parts) and not _WRITING_TOOLS.isdisjoint(parts)
    writes = writes or not _REFERENCES.isdisjoint(parts)
    language = next((_LANGUAGES[part] for part in parts if part in _LANGUAGES), None)
    program = next((part for part in reversed(parts) if part in PROGRAMS or part == "rm"), "")
    return Tool(writes, language, program)


def texts(arguments: Any, tool: Tool) -> Iterator[Text]:
    """Every text that may be run. An argument list comes as a command line."""
    stack: list[tuple[Any, str, bool, str]] = [(arguments, "", not tool.writes, "")]
    while stack:
        value, key, runs, folder = stack.pop()
        if isinstance(value, dict):
            stack += reversed(_fields(value, runs, folder, tool))
        elif isinstance(value, list | tuple):
            items = _items(value) if runs else [v for v in value if not isinstance(v, str)]
            stack += [(item, key, runs, folder) for item in reversed(items)]
        elif isinstance(value, str):
            if (runs or not key) and (decoded := _decoded(value)) is not None:
                stack.append((decoded, key, runs, folder))
            elif runs:
                language = "sql" if key == "sql" else _LANGUAGES.get(key)
                yield Text(value, folder, language, kind_of_key(key) is Key.COMMAND)
                if tool.program and (not key or key in _PROGRAM_KEYS or key in _ARGUMENT_KEYS):
                    yield Text(f"{tool.program} {value}", folder, None, True)


def _fields(
    fields: dict[Any, Any], runs: bool, folder: str, tool: Tool
) -> list[tuple[Any, str, bool, str]]:
    folder = _first_text(fields, _FOLDER_KEYS) or folder
    line, used = _program_line(fields)
    found: list[tuple[Any, str, bool, str]] = []
    if line:
        found.append((line, "command", runs or "command" in fields, folder))
    has_file = not _FILE_KEYS.isdisjoint(fields) and tool.language is None
    for key, value in fields.items():
        kind = kind_of_key(key)
        if kind is Key.PROSE or (has_file and key in _CONTENT_KEYS):
            if not tool.writes and isinstance(value, dict):
                found.append((value, key, False, folder))
        elif key != used or is_cut(value):
            given = "[cut]" if key == "[items cut]" else value
            found.append((given, key, runs or kind is Key.COMMAND, folder))
    return found


def _program_line(fields: dict[Any, Any]) -> tuple[str, str]:
    """A program joined to its arguments, and their key if they cannot be a command themselves."""
    if program := _first_text(fields, _PROGRAM_KEYS):
        for key in _ARGUMENT_KEYS:
            given = fields.get(key)
            given = _decoded(given) or given if isinstance(given, str) else given
            if isinstance(given, str) or (isinstance(given, list) and _is_flat(given)):
                line = given if isinstance(given, str) else _line(given)
                head = f'"{program}"' if program.lower().endswith(".exe") else program
                certain = program in _QUOTING_PROGRAMS or _first_text(fields, _PROGRAM_KEYS[:4])
                return f"{head} {line}", key if certain else ""
    return "", ""


def _items(items: list[Any] | tuple[Any, ...]) -> list[Any]:
    """A list may be one command's words, or several commands."""
    if not items or not _is_flat(items):
        return list(items)
    words = [str(item) for item in items]
    if " " in words[0].strip() and not words[0].lower().endswith(".exe"):
        is_script = all(word.endswith("\n") for word in words[:-1])
        return ["".join(words) if is_script else ";\n".join(words)] if _moves(words) else words
    is_argv = words[0] in _QUOTING_PROGRAMS or any(word.startswith("-") for word in words)
    return [_line(words)] + [w for w in words if is_cut(w) or (" " in w and not is_argv)]


def _moves(commands: list[str]) -> bool:
    """Whether later commands depend on earlier ones."""
    return any(command.startswith(("cd ", "export ")) or "<<" in command for command in commands)


def _is_flat(items: list[Any] | tuple[Any, ...]) -> bool:
    return not any(isinstance(item, dict | list | tuple) for item in items)


def _line(words: list[Any]) -> str:
    return " ".join([shlex.quote(w) if _NEEDS_QUOTES.search(w) else w for w in map(str, words)])


def _first_text(fields: dict[Any, Any], keys: tuple[str, ...]) -> str:
    if fields.keys().isdisjoint(keys):
        return ""
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")


def _decoded(text: str) -> Any:
    if not _JSON.match(text):
        return None
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return None
