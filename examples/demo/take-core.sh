#!/usr/bin/env bash
# usage: take-core.sh [--gdb] CORE PROGRAM [ARGUMENT...]
# Runs a program that crashes, and leaves its core file at CORE. The kernel writes it where this host allows that,
# and gdb otherwise.
set -euo pipefail

by_kernel=true
if [[ $1 == --gdb ]]; then
  by_kernel=false
  shift
fi
core=$(realpath "$1")
program=$(realpath "$2")
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# A pattern that starts with | or / sends core files to a collector or to another folder.
if $by_kernel && [[ $(cat /proc/sys/kernel/core_pattern) != [\|/]* ]] && ulimit -c unlimited 2>/dev/null; then
  { "$program" "$@" || true; } >/dev/null 2>&1
fi
if [[ -z $(ls) ]]; then
  gdb --batch --nx --init-eval-command='set debuginfod enabled off' \
    --eval-command=run --eval-command='generate-core-file core' --args "$program" "$@" >/dev/null 2>&1 || true
fi
if [[ -z $(ls) ]]; then
  echo "take-core.sh: this host allows neither core files nor gdb" >&2
  exit 1
fi
mv ./* "$core"
