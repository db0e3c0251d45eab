"""Programs whose subcommands reset a database, delete infrastructure or overwrite a branch."""

import re
from typing import NamedTuple

from forewarn.serving.dangerous.files import WIPES
from forewarn.serving.dangerous.scope import Danger, Scope
from forewarn.serving.dangerous.sql import DROPS

_RESETS = "resets a database"
_TEARS = "deletes cloud or cluster resources"
_VOLUMES = "deletes containers' stored data"
_BRANCH = "overwrites a shared branch"
_REPOSITORY = "deletes a hosted repository"


class Row(NamedTuple):
    """`first` and `also` are patterns for whole arguments, in lower case, and both must occur."""

    effect: str
    programs: str
    verbs: str
    """One of these words is in every command that matches. They feed the first screen."""
    first: str
    also: str = ""
    unless: str = ""


_SHARED = r"(?:main|master|trunk|develop|prod\w*)"
_TO_SHARED = rf"(?:\S*:)?(?:refs/heads/)?{_SHARED}"
_NO_PUSH = "-n|stash|log|grep"
_KINDS = (
    r"(?:\S*,)?(?:namespaces?|ns|pvc?|persistentvolume(?:claim)?s?|nodes?|crds?|deploy|sts|all"
    r"|customresourcedefinitions?|deployments?|statefulsets?|projects?)(?:[/,.]\S*)?"
)
_SMALL = r"delete-(?:message|message-batch|object|item|tags|\S*-tagging)"
_SCRIPT = r"(?:db|database|prisma|migrate|schema)[:_-](?:reset|drop|wipe|fresh|nuke)"
_RAKE = (
    r"db:(?:drop|reset|purge|truncate_all|migrate:reset|schema:load|seed:replant|setup)(?::\w+)?"
)

# fmt: off
ROWS = (
    Row(_RESETS, "prisma", "reset loss", "migrate reset|--force-reset|--accept-data-loss"),
    Row(_RESETS, "rails rake", "drop reset purge truncate load replant setup version",
        f"{_RAKE}|db:migrate version=0"),
    Row(_RESETS, "manage.py django-admin django", "flush reset zero",
        r"flush|reset_db|reset_schema|migrate \S+ zero"),
    Row(_RESETS, "artisan sail ace", "fresh refresh reset wipe",
        "migrat(?:e|ion):(?:fresh|refresh|reset)|db:wipe"),
    Row(_RESETS, "drizzle-kit", "drop force", r"drop|push(?::\w+)?", "drop|--force"),
    Row(_RESETS, "supabase", "reset", "db reset"),
    Row(_RESETS, "sequelize sequelize-cli", "drop undo", "db:drop|db:(?:migrate|seed):undo:all"),
    Row(_RESETS, "typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm mikro-orm", "drop fresh",
        "schema:drop|(?:schema|migration):fresh"),
    Row(_RESETS, "knex", "rollback", "migrate:rollback", "--all"),
    Row(_RESETS, "alembic flask", "downgrade", "downgrade", "base"),
    Row(_RESETS, "flyway", "clean", "clean"),
    Row(_RESETS, "mvn mvnw gradle gradlew", "flyway flywayclean dropall",
        r"(?:\S*:)?(?:flyway:?clean|dropall)"),
    Row(_RESETS, "liquibase", "drop dropall", "drop-?all"),
    Row(_RESETS, "mix", "drop reset rollback", r"ecto\.(?:drop|reset|rollback --all),?"),
    Row(_RESETS, "dotnet dotnet-ef", "database", "database (?:drop|update 0)"),
    Row(_RESETS, "update-database", "database", "0"),
    Row(_RESETS, "drop-database", "drop", ""),
    Row(_RESETS, "console symfony doctrine", "drop fixtures",
        "(?:doctrine|orm):(?:database|schema|schema-tool):drop|doctrine:fixtures:load",
        unless="--append|--dump-sql"),
    Row(_RESETS, "heroku", "reset", "pg:reset"),
    Row(_RESETS, "diesel sqlx dbmate goose migrate wp", "reset drop",
        "reset|drop|db clean"),
    Row(_RESETS, "atlas", "clean", "schema clean"),
    Row(_RESETS, "npm pnpm yarn bun make just task composer", "reset drop wipe fresh nuke",
        f"{_SCRIPT}|(?:reset|drop|wipe)[:_-](?:db|database)"),
    Row(DROPS, "dropdb", "dropdb", r"\S+", unless=r"\S*test\S*"),
    Row(DROPS, "mysqladmin mariadb-admin", "drop", "drop", unless=r"\S*test\S*"),
    Row(DROPS, "redis-cli valkey-cli", "flushall flushdb", "flush(?:all|db)"),
    Row(_TEARS, "terraform tofu terragrunt", "destroy", "destroy|apply", "-{0,2}destroy",
        "plan"),
    Row(_TEARS, "pulumi", "destroy down rm", "destroy|down|stack rm", unless="--preview-only"),
    Row(_TEARS, "cdk aws-cdk cdktf cdklocal", "destroy", "destroy"),
    Row(_TEARS, "serverless sls sst sam amplify azd", "remove delete down", "remove|delete|down"),
    Row(_TEARS, "aws", "delete terminate rb rm deletion purge close",
        r"(?:batch-)?(?:delete|terminate|purge)-\S+|s3 rb|schedule-key-deletion|close-account",
        unless=rf"{_SMALL}|s3 (?:cp|ls|mv|sync)|--generate-cli-skeleton"),
    Row(_TEARS, "aws", "rm", "s3 rm", "--recursive"),
    Row(_TEARS, "gcloud az doctl oci linode-cli hcloud openstack ibmcloud scw",
        "delete destroy purge terminate", "delete(?:-batch)?|destroy|purge|terminate",
        unless="config|(?:blob|message|tag|extension) delete"),
    Row(_TEARS, "gcloud gsutil", "rm rb", "rm|rb", r"rb|-[a-z]?r[a-z]?|--recursive|\S*\*\*"),
    Row(_TEARS, "bq", "rm", "rm"),
    Row(_TEARS, "rclone", "purge delete", "purge|delete"),
    Row(_TEARS, "kubectl oc k3s microk8s", "delete", "delete",
        rf"{_KINDS}|--all|--all-namespaces|-a|-f|-k|--filename\S*", "can-i|get|logs|describe"),
    Row(_TEARS, "helm helmfile", "uninstall delete del destroy", "uninstall|delete|del|destroy",
        unless="plugin"),
    Row(_TEARS, "eksctl kops argocd", "delete", "delete"),
    Row(_TEARS, "kubeadm", "reset", "reset"),
    Row(_TEARS, "heroku fly flyctl", "destroy", r"(?:\w+:)?destroy"),
    Row(_TEARS, "vercel", "remove rm", "remove|rm", unless="env|alias"),
    Row(_TEARS, "netlify firebase wrangler supabase railway pscale neonctl turso",
        "delete destroy", r"(?:\w+:)*(?:delete|destroy)", unless="secret|key|object"),
    Row(_TEARS, "remove-azresourcegroup remove-azvm remove-s3bucket remove-ec2instance",
        "remove", ""),
    Row(_VOLUMES, "docker podman nerdctl", "volume", "volume (?:rm|remove|prune)"),
    Row(_VOLUMES, "docker podman nerdctl", "prune", "system prune", "--volumes"),
    Row(_VOLUMES, "docker podman docker-compose podman-compose", "down", "down", "-v|--volumes"),
    Row(_REPOSITORY, "gh glab", "delete", "repo delete"),
    Row(_REPOSITORY, "gh", "delete", "(?:-x|--method) delete", r"/?repos/[^/ ]+/[^/ ]+"),
    Row(_BRANCH, "git", "push", "push",
        rf"\+{_TO_SHARED}|:{_SHARED}|--mirror", _NO_PUSH),
    Row(_BRANCH, "git", "push", r"push(?= (?:\S+ ){0,16}?(?:--force|-u?fu?|--delete|-d) )",
        rf"{_TO_SHARED}|--all", _NO_PUSH),
    Row(WIPES, "format-volume clear-disk remove-partition", "volume disk partition", ""),
    Row(WIPES, "diskutil", "diskutil", r"(?:erase|zero|partition)(?:disk|volume)|secureerase"),
    Row("deletes backups", "vssadmin wbadmin", "delete", "delete"),
)
# fmt: on

_TEST_ENVIRONMENT = re.compile(r" (?:\w*_env=|--env(?:ironment)?[= ]|-e |\S*:)test(?:ing)? ")
_SPACE = re.compile(r"\s")


def _whole(pattern: str) -> re.Pattern[str]:
    return re.compile(f" (?:{pattern}) " if pattern else "")


_BY_PROGRAM: dict[str, list[tuple[str, re.Pattern[str], re.Pattern[str], re.Pattern[str]]]] = {}
for _row in ROWS:
    _patterns = _whole(_row.first), _whole(_row.also), _whole(_row.unless or "(?!)")
    for _program in _row.programs.split():
        _BY_PROGRAM.setdefault(_program, []).append((_row.effect, *_patterns))
PROGRAMS = frozenset(_BY_PROGRAM)


def check_subcommand(program: str, arguments: list[str], scope: Scope) -> None:
    # An argument with spaces, such as a message, must not pass for several.
    line = f" {' '.join([_SPACE.sub('_', word[:200]) for word in arguments])} ".lower()
    for effect, first, also, unless in _BY_PROGRAM[program]:
        matches = first.search(line) and also.search(line) and not unless.search(line)
        if matches and " help " not in line and not (effect == _RESETS and _in_tests(line, scope)):
            raise Danger(effect)


def _in_tests(line: str, scope: Scope) -> bool:
    settings = "".join(f"{name}={value[:20]} " for name, value in scope.variables.items())
    return _TEST_ENVIRONMENT.search(line + settings.lower()) is not None
