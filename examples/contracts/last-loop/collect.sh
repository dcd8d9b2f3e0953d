#!/usr/bin/env bash
# collect.sh [LOOP]: copies a loop's record to evidence/, as no sandbox can read the store.
# The default is the latest loop that has ended, other than a review.
set -euo pipefail
terrarium=${TERRARIUM:-terrarium}
here=$(cd "$(dirname "$0")" && pwd -P)

loop=${1:-$("$terrarium" loop list --json | jq -er --arg review "$here/loop.md" '
  map(select(.state == "ended" and .contract != $review))[0].loopId // error("no loop has ended")')}
report=$("$terrarium" loop status "$loop" --json)
mkdir -p "$here/evidence"
cd "$here/evidence"
rm -f ter_*
echo "$report" >loop.json
for run in $(jq -r '.accepted[], .rejected[]' loop.json); do
  "$terrarium" show "$run" --json >"$run.json"
  { "$terrarium" logs "$run" && "$terrarium" logs --proof "$run"; } >"$run.log" 2>&1
done
