"""Commands that send secrets to another host, or give it a shell."""

import re
from itertools import pairwise

from forewarn.serving.dangerous.scope import Danger, Stream, names

LEAKS = "sends secrets to another host"
OPENS = "opens a shell for another host"
SENDERS = names("curl wget nc ncat netcat socat sendmail mail scp rsync")

_SECRET = (
    r"(?:\.env\b(?!\.(?:example|sample|template))|\.ssh\b(?!/(?:\w{1,20}\.pub|known_hosts))"
    r"|\.aws\b|\.kube/config|\bid_(?:rsa|ed25519|ecdsa)\b(?!\.pub)|/etc/(?:shadow|passwd)\b"
    r"|\.netrc\b|\.gnupg\b|\b(?:credentials|secrets?)\.(?:json|ya?ml|txt)\b)"
)
_SECRET_FILE = re.compile(_SECRET)
_SENT = re.compile(
    rf"(?:(?:^|=|^-\w)@|=<|-file=|(?:\$\(|`)(?:cat |base64 |< ?))[^\s;&|<@]{{0,80}}?{_SECRET}"
    r"|(?:\$\(|`)(?:env|printenv) ?[)|`]"
)
_UPLOADS = names("-T --upload-file --post-file --body-file -A")
_READERS = names("cat tar base64 zip gzip grep head tail xxd")
_LOCAL = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(?:localhost|127(?:\.\d+){3}|\[?::1\]?)(?:[:/]|$)")
_REMOTE_PATH = re.compile(r"[\w@.-]{2,}:")
_SHELL = re.compile(r"(?:/usr)?(?:/bin/)?(?:ba|z|da)?sh\b|cmd\b|powershell\b")


def is_secret(path: str) -> bool:
    return _SECRET_FILE.search(path) is not None


def prints_secrets(program: str, arguments: list[str]) -> bool:
    if program in ("env", "printenv"):
        return not arguments
    if program not in _READERS:
        return False
    return any(is_secret(word) for word in arguments if not word.startswith("--exclude"))


def check_sender(program: str, arguments: list[str], stdin: Stream) -> None:
    if any(map(_LOCAL.match, arguments)):
        return
    pairs = list(pairwise(["", *arguments]))
    if program in ("scp", "rsync"):
        sources = [w for flag, w in pairs[:-1] if flag not in ("-i", "-e", "-F", "--exclude")]
        secret = any(is_secret(w) and w[0] != "-" and not _REMOTE_PATH.match(w) for w in sources)
        if secret and _REMOTE_PATH.match(arguments[-1]):
            raise Danger(LEAKS)
        return
    for flag, word in pairs:
        gives = flag in ("-e", "-c", "--exec", "--sh-exec") or word[:5].lower() == "exec:"
        if gives and _SHELL.match(word.lower().removeprefix("exec:")):
            raise Danger(OPENS)
        if _SENT.search(word) or (flag in _UPLOADS and is_secret(word)):
            raise Danger(LEAKS)
    if stdin.secret:
        raise Danger(LEAKS)
