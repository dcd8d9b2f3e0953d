#!/usr/bin/env bash
# A stand-in for glab. Each line of $FORGE/queue and $FORGE/notes-N is one page of one entry.
set -euo pipefail

pages() {
  echo '[]'
  jq -c '[.]' "$1"
}

notes=$FORGE/notes-$(grep -oP 'merge_requests/\K\d+' <<<"$*" || true)
case "$*" in
"api user") echo '{"username": "me"}' ;;
"api --paginate merge_requests?"*"reviewer_username=me") pages "$FORGE/queue" ;;
"api --paginate projects/"*/notes) if [[ -f $notes ]]; then pages "$notes"; else echo '[]'; fi ;;
"api projects/"*"/notes -F body=@"*) jq -cRs '{author: {username: "me"}, body: .}' "${4#body=@}" >>"$notes" ;;
*) echo "glab: unexpected arguments: $*" >&2 && exit 1 ;;
esac
