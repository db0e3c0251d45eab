#!/bin/sh
# Builds the image, and writes new passwords and three tokens to infra/.env. Run it once.
set -eu
cd "$(dirname "$0")/.."
umask 077

password() { od -An -N16 -tx1 /dev/urandom | tr -d ' \n'; }

token() { # VARIABLE, and then the arguments of `forewarn token create`
  variable=$1
  shift
  if ! grep -q "^$variable=" .env; then
    secret=$(docker compose run --rm -T cli token create "$@")
    echo "$variable=$secret" >> .env
  fi
}

# What is there stays, so that it can be run again after a failure.
touch .env
for variable in CLICKHOUSE_PASSWORD GRAFANA_PASSWORD; do
  grep -q "^$variable=" .env || echo "$variable=$(password)" >> .env
done
docker compose --profile cli build cli
token ADMIN_TOKEN admin --all-fleets --scope admin --scope decide --scope read --scope ingest
token METRICS_TOKEN metrics --all-fleets --scope read
token AGENT_TOKEN agent --fleet default --scope ingest
echo "The secrets are in $PWD/.env. Now run \`docker compose up -d\` in that folder."
