#!/usr/bin/env bash
# A stand-in for gh, whose one pull request is the file $FORGE/pull.json.
set -euo pipefail
url=https://forge.example/$GH_REPO/pull/7

case "$*" in
"issue view $ISSUE --json closedByPullRequestsReferences")
  [[ -f $FORGE/pull.json ]] && linked="{\"url\": \"$url\"}"
  echo "{\"closedByPullRequestsReferences\": [${linked:-}]}"
  ;;
"pr checks $url --watch") ;;
"pr view $url --json "*) jq "{$5}" "$FORGE/pull.json" ;;
"pr create "*) cp "$FORGE/green.json" "$FORGE/pull.json" ;;
*) echo "gh: unexpected arguments: $*" >&2 && exit 1 ;;
esac
