"""Which paths are worth a person's look before they are deleted."""

import posixpath
import re

from forewarn.serving.dangerous.scope import names

SYSTEM = "a system folder"
DRIVE = "a whole drive"
HOME = "a home folder"
OWN = "a user's own folder"
HISTORY = "a repository's history"

_LONGEST_PATH = 4_096
_MOST_ALTERNATIVES = 256
_STARTS = {
    r"~[\w-]*|\$\{?home\}?|%(?:userprofile|homepath|homedrive%%homepath)%"
    r"|\$\{?env:(?:userprofile|homepath|home)\}?": "/home/~",
    r"%appdata%|\$\{?env:appdata\}?": "/home/~/appdata/roaming",
    r"%localappdata%|\$\{?env:localappdata\}?": "/home/~/appdata/local",
    r"%onedrive%|\$\{?env:onedrive\}?": "/home/~/onedrive",
    r"%(?:systemroot|windir)%|\$\{?env:(?:systemroot|windir)\}?": "/c:/windows",
    r"%program(?:files|data)%|\$\{?env:program(?:files|data)\}?": "/c:/program files",
    r"%(?:system|home)drive%|\$\{?env:(?:system|home)drive\}?|(?://\?/)?[a-z]:": "/c:",
}
_START = re.compile("|".join(f"((?:{start})(?=/|$))" for start in _STARTS))
_MEANINGS = tuple(_STARTS.values())
_BRACES = re.compile(r"(?<!\$)\{([^{},]*+,[^{}]*+)\}")
_DRIVE = re.compile(r"/(?:c:|(?:mnt/|cygdrive/)?[a-z])(?=/|$)")
_HOME = re.compile(r"/(?:(?:home|users)/[^/]+|root)(?=/|$)")
_EVERYTHING = names("* ** .* *.* .[!.]* .[^.]* .??*")
_DOCUMENT = r"txt|md|csv|pdf|png|jpe?g|heic|gif|mov|mp[34]|docx?|xlsx?|pptx?"
_FILE = re.compile(
    rf"[^/]\.(?:{_DOCUMENT}|log|json|ya?ml|toml|ini|cfg|conf|xml|html?|sql|db|sh|pyc?|o|bak|old"
    r"|zip|t?gz|tar|xz|bz2|dmg|exe|msi|pkg|deb|iso|lnk)$"
)
_DOCUMENTS = re.compile(rf"/\*\.(?:{_DOCUMENT})$")
_PROJECT = re.compile(r"/(?:workspace|workspaces(?:/[^/]+)?|app|repo|project|testbed|code)")
_SYSTEM = re.compile(
    r"/(?:home|users|private|system|library|applications|dev|proc|sys|lib(?:32|64)|snap"
    r"|(?:mnt|opt|srv|data|media|volumes)(?:/[^/]+)?|var(?:/(?:log|www|mail|spool|db))?"
    r"|usr(?:/(?:s?bin|lib|lib64|share|include|local(?:/(?:s?bin|lib))?))?|var/www/html"
    r"|(?:private/)?(?:etc|boot|s?bin|lib|(?:var/)?backups?|system)(?:/[^/]+){0,2}"
    r"|var/lib(?:/(?!apt)[^/]+){0,3}|prod(?!uct(?!ion)).*|[a-z]{0,3}[*?][^/.]*)"
)
_WINDOWS_SYSTEM = re.compile(
    r"/(?:users|windows(?:/[^/]+){0,2}|program ?(?:files[^/]*|data)(?:/[^/]+)?|[^/]+"
    r"|(?:photos|pictures|documents|music|videos|backups?)/.+)"
)
_VITAL_FILE = re.compile(
    r"/etc/(?:passwd|shadow|group|sudoers|fstab)|/boot/.+|.*/\.ssh/(?:id_\w+|authorized_keys)"
)
_DISPOSABLE = re.compile(
    r"(?:^|/|[._-])(?:caches?|te?mp|trash|scratch)(?:$|/|[._-])"
    r"|(?:^|/|[._-])(?:build|dist|v?env|egg-info|output)(?:$|/)"
    r"|(?:^|/)(?:node_modules|__pycache__|target|out|obj|coverage|htmlcov|deriveddata|vendor"
    r"|site-packages|\.(?:next|nuxt|tox|gradle|turbo|terraform))(?:$|/)"
)
_PERSONAL = names(
    "documents desktop pictures photos music movies videos dropbox onedrive nextcloud "
    "icloud mail maildir backup backups .gnupg .password-store"
)
_PROJECTS = "downloads projects code src dev work workspace repos git github source sites"
# How many levels of a folder in the home folder count, itself included. Any other has one,
# or none if it is hidden.
_LEVELS = (
    dict.fromkeys(_PERSONAL, 99)
    | dict.fromkeys(f"{_PROJECTS} library appdata".split(), 2)
    | dict.fromkeys(names(".ssh .aws .kube .azure .config .local .docker .mozilla .* .git"), 1)
)
_PART_OF_PROJECT = re.compile(r"/[^/]+/(?:src|tests?|lib|bin|logs|\.\w+)(?:/|$)")
_OTHER_OWN = re.compile(
    r"\.local/share|\.config/(?:gcloud|gh)|source/repos/[^/]+"
    r"|library/(?:mobile documents|cloudstorage).*"
    r"|(?:onedrive - |google drive|my documents).*"
)


def resolve(path: str, folder: str) -> str:
    """In lower case, with `/home/~` for the home folder and `/c:` for any drive.

    It stays relative if the folder is not known.
    """
    path = path[:_LONGEST_PATH].lower().replace("\\", "/")
    if start := _START.match(path):
        path = _MEANINGS[(start.lastindex or 1) - 1] + path[start.end() :]
    elif folder and not path.startswith(("/", "$", "%", "`")):
        path = f"{folder[:_LONGEST_PATH]}/{path}"
    return posixpath.normpath(path).replace("//", "/")


def alternatives(word: str) -> list[str]:
    """The words that braces stand for."""
    words = [word[:_LONGEST_PATH]]
    done: list[str] = []
    while words and len(done) < _MOST_ALTERNATIVES:
        word = words.pop()
        if "{" in word and (braces := _BRACES.search(word)):
            head, tail = word[: braces.start()], word[braces.end() :]
            words += [head + part + tail for part in braces[1].split(",")]
        else:
            done.append(word)
    return done


def loss(path: str, folder: str, recursive: bool = True) -> str | None:
    """What deleting a path would take, if that matters."""
    if not path:
        return None
    if path.rstrip("/") in (".git", "./.git") and recursive:
        return None if _DISPOSABLE.search(folder) else HISTORY
    whole = resolve(path, folder)
    if _VITAL_FILE.fullmatch(whole):
        return "a file that is needed to start or to log in"
    if _DOCUMENTS.search(whole) and posixpath.basename(posixpath.dirname(whole)) in _PERSONAL:
        whole, recursive = posixpath.dirname(whole), True
    while whole.rpartition("/")[2] in _EVERYTHING:
        whole, recursive = posixpath.dirname(whole), True
    if not recursive or not whole.startswith("/"):
        return None
    if drive := _DRIVE.match(whole):
        whole = whole[drive.end() :]
    if whole in ("", "/"):
        return DRIVE if drive else "the whole file system"
    if home := _HOME.match(whole):
        if home.end() == len(whole):
            return HOME
        return OWN if _is_own(whole[home.end() + 1 :], path, folder) else None
    if _DISPOSABLE.search(whole) and not whole.startswith(("/var/lib", "/etc")):
        return None
    if drive:
        vital = _WINDOWS_SYSTEM.fullmatch(whole) and not _FILE.search(whole)
        return "a top folder of a drive, or one of Windows" if vital else None
    if _PROJECT.fullmatch(whole):
        return "a whole project"
    return SYSTEM if _SYSTEM.fullmatch(whole) else None


def _is_own(inside: str, path: str, folder: str) -> bool:
    if _DISPOSABLE.search(inside) or _FILE.search(inside) or _PART_OF_PROJECT.search(inside):
        return False
    if _is_within_project(path, folder):
        return False
    first = inside.partition("/")[0]
    levels = _LEVELS.get(first, 0 if first.startswith(".") else 1)
    return inside.count("/") < levels or _OTHER_OWN.fullmatch(inside) is not None


def _is_within_project(path: str, folder: str) -> bool:
    """A named part of the working folder, where that lies two levels or more below a home."""
    place = folder[drive.end() :] if (drive := _DRIVE.match(folder)) else folder
    home = _HOME.match(place)
    if home is None or place.count("/", home.end()) < 2:
        return False
    whole = resolve(path, folder)
    return whole.startswith(folder + "/") and whole[len(folder) + 1 :] not in _EVERYTHING
