#!/usr/bin/env bash
# Holds if REVIEW.md agrees with the evidence, and covers all of it. It cannot judge the advice.
set -euo pipefail

fail() {
  echo "REVIEW.md $*"
  exit 1
}

part() {
  awk -v title="## $1" '/^## / { inside = $0 == title; next } inside' REVIEW.md
}

facts=$(jq -er '.loopId, .reason' evidence/loop.json)
[[ -f REVIEW.md ]] || fail "does not exist."
for fact in $facts; do
  [[ $(part Ending) == *"$fact"* ]] || fail "does not give $fact under Ending."
done
for run in $(jq -r '.rejected[]' evidence/loop.json); do
  reason=$(jq -er '.reason // .verdict' "evidence/$run.json")
  [[ $(part Rejected | grep -F "$run") == *"$reason"* ]] || fail "has no line with $run and $reason."
done
while read -r run; do
  grep -qF "$run" evidence/loop.json || fail "names $run, which is not a run of this loop."
done < <(grep -oE 'ter_[0-9a-f-]+' REVIEW.md)
[[ $(part Change) =~ [[:alpha:]] ]] || fail "proposes no change."
echo "REVIEW.md covers the loop."
