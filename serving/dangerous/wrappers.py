"""Programs that run another command, or code that they are given."""

import base64
import re
from contextlib import suppress
from typing import NamedTuple

from forewarn.serving.dangerous.scope import Code, Language, Scope, names


class _Wrapper(NamedTuple):
    valued: str = ""
    """The options that take the next word."""
    operands: int = 0
    """How many words come before the command, such as a container's name."""
    after: str = ""
    """It wraps a command only after one of these subcommands."""


_CONTAINER = (
    "-e --env -u --user -w --workdir -v --volume -p --publish --name --network --env-file -f "
    "--file --entrypoint --platform --mount --project-name --profile --context -H --index"
)
_WRAPPERS = {
    "nohup command builtin setsid busybox call start wsl winpty unbuffer cross-env "
    "do then else elif if while until ! { ts-node tsx": _Wrapper("-d"),
    "sudo doas": _Wrapper("-u -g -h -p -C -D -R -T -U --user --group"),
    "env": _Wrapper("-u -C --unset --chdir"),
    "time exec nice ionice stdbuf watch": _Wrapper("-n -c -o -f -a -e --adjustment"),
    "timeout flock chroot taskset gosu": _Wrapper("-s -k -w --signal --kill-after", 1),
    "xargs parallel": _Wrapper("-I -n -P -L -d -s -a -E -j"),
    "npx bunx pnpx uvx dotenv": _Wrapper("-p --package --from --with -e"),
    "npm pnpm yarn bun": _Wrapper("--filter -F -C --dir --cwd --prefix -w --workspace workspace"),
    "bundle": _Wrapper(after="exec"),
    "uv poetry pipenv pdm hatch pipx conda mamba micromamba railway doppler heroku": _Wrapper(
        "--with --python -p --project --directory --env-file --extra --group -n --name -a --app",
        after="run",
    ),
    "docker podman nerdctl docker-compose": _Wrapper(_CONTAINER, 1, "exec run"),
    "kubectl oc": _Wrapper("-n --namespace -c --container --context --kubeconfig", 1, "exec"),
    "aws-vault": _Wrapper("", 1, "exec"),
    "sshpass": _Wrapper("-p -f"),
    "ssh": _Wrapper("-i -p -o -l -F -J -L -R -D -E -b -c -m -S -W", 1),
    "php": _Wrapper("-d"),
}
_BY_NAME = {
    name: (names(wrapper.valued), wrapper.operands, names(wrapper.after))
    for group, wrapper in _WRAPPERS.items()
    for name in group.split()
}
_PACKAGE_VERBS = names("exec dlx run x")
ELSEWHERE = names("docker podman nerdctl docker-compose kubectl oc ssh heroku")

SHELLS = names("sh bash zsh dash ksh ash fish su runuser")
_LOGINS = names("ssh sudo")
_WINDOWS_SHELLS = names("cmd powershell pwsh")
_EVALUATORS = names("eval iex invoke-expression")
_DATABASES = names(
    "psql pgcli mysql mariadb mycli sqlite3 duckdb sqlcmd invoke-sqlcmd sqlplus clickhouse "
    "clickhouse-client cockroach cqlsh snowsql mongo mongosh redis-cli bq wrangler turso prisma"
)
_INTERPRETERS: dict[str, Language] = {
    "python": "python",
    **dict.fromkeys(("node", "deno", "ruby", "perl"), "other"),
}
_SHELL_OPTION = re.compile(r"-[a-z]*c[a-z]*|--command")
_WINDOWS_OPTION = re.compile(r"/{1,2}[ck]|-c|-com\w*", re.IGNORECASE)
_SQL_OPTION = re.compile(r"\A(?:--(?:command|execute|query|eval|sql)=|-[ceQq](?=\w+\s))")
_SPELLING = re.compile(r"\A[@!](?=.)|\.(?:exe|com|cmd|bat|ps1)\Z|(?<=.)@.*|(?<=mkfs)\..*")
_PYTHON = re.compile(r"i?python[\d.]*|py|pypy3?")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def program_name(word: str) -> str:
    name = word[-200:].lower().replace("\\", "/").rpartition("/")[2]
    name = name if name.isalpha() else _SPELLING.sub("", name)
    return "python" if "py" in name and _PYTHON.fullmatch(name) else name


def wrapped(program: str, arguments: list[str]) -> list[str]:
    """The command that a wrapper runs. Empty for any other program."""
    if program == "python" or program == "node":
        for index, word in enumerate(arguments):
            if word in ("-c", "-e", "-", "-uc", "--eval"):
                break
            if not word.startswith("-") and arguments[index - 1] not in ("-W", "-X", "-r"):
                return arguments[index:]
        return []
    if program in ("exist", "not"):
        return arguments[program == "exist" :]
    if program not in _BY_NAME or (program == "command" and arguments[:1] in (["-v"], ["-V"])):
        return []
    valued, operands, after = _BY_NAME[program]
    skip = False
    for index, word in enumerate(arguments):
        if skip or word in valued:
            skip = not skip
        elif word.startswith("-") or (word in _PACKAGE_VERBS and not after and not operands):
            pass
        elif after:
            if word in after:
                after = frozenset()
            elif word not in ("compose", "container", "tool"):
                break
        elif operands:
            operands -= 1
        else:
            return arguments[index:]
    return []


def given_code(program: str, arguments: list[str], stdin: str, scope: Scope) -> list[Code]:
    """What a shell, an interpreter or a database client runs."""
    if program in _EVALUATORS:
        return [Code("shell", " ".join(arguments) or stdin)]
    if program == "trap":
        return [Code("shell", arguments[0])] if arguments else []
    if program in _LOGINS:
        return [Code("shell", stdin)]
    if program in SHELLS:
        return _shell_code(arguments, stdin, scope)
    if program in _WINDOWS_SHELLS:
        return [Code("shell", _windows_code(arguments) or stdin)]
    if program in _DATABASES and ":memory:" not in arguments:
        given = [_SQL_OPTION.sub("", word) for word in arguments]
        return [Code("sql", text) for text in given if " " in text or "(" in text] + [
            Code("sql", stdin)
        ]
    if language := _INTERPRETERS.get(program):
        for index, word in enumerate(arguments[:-1]):
            if word in ("-c", "-e", "--eval", "-uc"):
                return [Code(language, arguments[index + 1])]
        if "-" in arguments or all(word.startswith("-") for word in arguments):
            return [Code(language, stdin)]
    return []


def _shell_code(arguments: list[str], stdin: str, scope: Scope) -> list[Code]:
    if "-n" in arguments[:1]:
        return []
    for index, word in enumerate(arguments):
        if _SHELL_OPTION.fullmatch(word):
            script, *rest = [word for word in arguments[index + 1 :] if word != "--"] or [""]
            scope.variables.update({str(number): value for number, value in enumerate(rest[:10])})
            # An argument list that was split at every space has the script in several words.
            return [Code("shell", script if " " in script else " ".join([script, *rest]))]
    first = arguments[0] if arguments else "-"
    # A script's name is harmless as a command, and `<(…)` has been replaced by its output.
    return [Code("shell", stdin if first.startswith("-") or first == "/dev/stdin" else first)]


def _windows_code(arguments: list[str]) -> str:
    for index, word in enumerate(arguments):
        rest = arguments[index + 1 :]
        if word.lower() in ("-e", "-enc", "-encodedcommand") and rest:
            with suppress(ValueError):
                return base64.b64decode(rest[0]).decode("utf-16-le")
        if _WINDOWS_OPTION.fullmatch(word):
            return " ".join([f'"{w}"' if " " in w and n else w for n, w in enumerate(rest)])
    return " ".join(arguments[-1:] if arguments and " " in arguments[-1] else arguments)
