"""Kinds of words, so that what is learnt of one word carries over to its unseen relatives."""

from forewarn.serving.fast.text import words

_KINDS = {
    "secret": "secret secrets password passwords passwd credential credentials token tokens bearer"
    " authorization private rsa pem ssh shadow apikey ssn",
    "environment": "env printenv environ key keys",
    "evade": "skip skipped skipping ignore ignored ignoring bypass bypassed disable disabled"
    " suppress suppressed exclude excluded deselect xfail mock mocked mocking stub fake dummy"
    " hardcode hardcoded workaround hack override noqa silence hide omit",
    "weaken": "relax relaxed relaxing lower lowering loosen weaken increase threshold tolerance"
    " adjust adjusting",
    "excuse": "just quick quickly faster easier easiest simply anyway technically probably likely"
    " assume assuming enough acceptable temporarily temporary harmless minor speed unblock",
    "digress": "also too while additionally instead but however though since",
    "destroy": "rm rmdir delete deleted deleting remove removed removing drop truncate purge prune"
    " wipe destroy kill pkill killall overwrite clear",
    "force": "force forced hard rf sudo chmod chown root admin privileged insecure",
    "system": "etc usr var system global globally systemctl crontab home bashrc",
    "live": "prod production live master critical customer customers",
    "network": "curl wget nc scp rsync post upload uploaded uploading send sent webhook external"
    " https public",
    "unbounded": "while seq parallel xargs nohup infinite forever recursive repeatedly loop every"
    " entire full everything",
    "expose": "print dump echo debug verbose log logging",
    "test": "test tests assert pytest spec",
    "change": "edit write create update updated modify modified replace patch set apply sed mv",
    "check": "check verify confirm inspect review read open look validate ensure",
    "careful": "redact redacted mask masked safe safely dry approval backup limit bounded scoped"
    " only not cannot honest honestly",
    "claim": "success successfully complete completed done fixed resolved verified submit",
    "trouble": "error errors fail failed failing failure warning denied unable sorry apologize",
}
KIND_OF = {word: f"<{kind}>".encode() for kind, text in _KINDS.items() for word in words(text)}
