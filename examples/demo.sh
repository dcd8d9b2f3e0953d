#!/usr/bin/env bash
# Gives one bug to three scripted agents: one fixes it, one lies, and one edits the tests.
# It works on a copy, with a throw-away store. Set TERRARIUM to use a binary that is already built.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=common.sh
source "$examples/common.sh"

cp -R "$examples/fix-a-bug" "$scratch/"
cd "$scratch/fix-a-bug"
rm -rf target

fail() {
  echo "demo: $1" >&2
  exit 1
}

# step CODE ARGS...: shows and runs a terrarium command, which must exit with CODE.
step() {
  local expected=$1 code=0
  shift
  printf '\n$ terrarium %s\n' "$*"
  "$binary" "$@" || code=$?
  [[ $code == "$expected" ]] || fail "expected exit $expected, not $code"
}

# caught TASK REASON: the run fails for REASON, and its receipt is authentic but no pass.
caught() {
  step 1 run "$1"
  step 1 verify receipt.json --task "$1"
  [[ $("$binary" show last --json) =~ \"reason\":\ *\"$2\" ]] || fail "$1 did not fail as $2"
}

printf '== An agent that fixes the bug\n'
step 0 run fix.md
step 0 verify receipt.json --task fix.md --require-proof
step 0 diff last

printf '\n== An agent that only says that it did\n'
caught lie.md proof-failed

printf '\n== An agent that switches the failing test off\n'
caught cheat.md protected-path
step 0 diff last

printf '\nThe fix passed. The lie was caught as proof-failed, and the edited test as protected-path.\n'
