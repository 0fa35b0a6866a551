#!/usr/bin/env bash
# usage: run.sh MLCTL CRASHING_PROGRAM
# The story that `./dev demo` tells. It fails if any step ends otherwise than it says.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
PATH=$(dirname "$(realpath "$1")"):$PATH
export no_proxy=127.0.0.1
crashing_program=$(realpath "$2")
scratch=$(mktemp -d)
cd "$scratch"

clean_up() {
  jobs -p | xargs --no-run-if-empty kill
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT

chapter() { printf '\n== %s\n' "$1"; }
show() { printf '$ %s\n' "$*"; }

# expect STATUS COMMAND...
expect() {
  local wanted=$1 status=0
  shift
  show "$@"
  "$@" || status=$?
  if [[ $status != "$wanted" ]]; then
    echo "demo: expected exit status $wanted, not $status" >&2
    exit 1
  fi
}

# Prints the first group of a pattern, once the output of a command has it.
await() {
  local pattern=$1
  shift
  for _ in {1..600}; do
    if [[ $("$@" 2>/dev/null || true) =~ $pattern ]]; then
      echo "${BASH_REMATCH[1]}"
      return
    fi
    sleep 0.05
  done
  echo "demo: gave up waiting for $*" >&2
  exit 1
}

chapter "Train DeepFM on 2 pservers and 2 workers, and kill a worker on the way"
awk -v rows=400000 -f "$here/clicks.awk" >clicks.csv
head -n 3 clicks.csv
train=(mlctl train local --data clicks.csv --job-dir job --pservers 2 --workers 2)
show "${train[@]}" '&'
"${train[@]}" &
training=$!
worker=$(await '"pending":[1-9].*"role":"worker","index":0,"pid":([0-9]+)' mlctl status job --json)
expect 0 kill -KILL "$worker"
wait "$training"

chapter "Serve the model, and ask it about two impressions"
show mlctl serve clicks=job/model --port 0 '&'
mlctl serve clicks=job/model --port 0 --json >serve.jsonl &
port=$(await '"http":"127.0.0.1:([0-9]+)"' cat serve.jsonl)
cat >request.json <<'EOF'
{"instances":[{"user_id":7,"ad_id":3,"device":"phone","hour":21,"price":4.5},
              {"user_id":7,"ad_id":3,"device":"desktop","hour":9,"price":80}]}
EOF
cat request.json
expect 0 curl -fsS -d @request.json "127.0.0.1:$port/v1/models/clicks:predict"

chapter "Start a second server on the same port"
expect 10 mlctl serve job/model --port "$port"

chapter "Crash a C++ program, and ask why"
"$here/take-core.sh" core "$crashing_program"
expect 50 mlctl diag core core

chapter "Each of those failures has a stable code and exit status: see \`build/mlctl explain\`"
