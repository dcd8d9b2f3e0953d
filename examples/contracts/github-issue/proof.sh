#!/usr/bin/env bash
# Holds if a pull request that closes $ISSUE is merged or can be, and its checks are green.
set -euo pipefail

linked=$(gh issue view "${ISSUE:?set it in policy.toml}" --json closedByPullRequestsReferences |
  jq -r '.closedByPullRequestsReferences[].url')
[[ $linked ]] || echo "No pull request closes issue $ISSUE."

for url in $linked; do
  # This only waits for the checks to end. They are judged below.
  gh pr checks "$url" --watch >/dev/null 2>&1 || true
  faults=$(gh pr view "$url" --json state,isDraft,mergeable,statusCheckRollup | jq -r '
    [.statusCheckRollup[] | {name: (.name // .context), result: (.conclusion // .state)}] as $checks
    | (select(.state == "CLOSED") | "it was closed"),
      (select(.isDraft) | "it is a draft"),
      (select(.state == "OPEN" and .mergeable != "MERGEABLE") | "its merge state is \(.mergeable)"),
      (select($checks | any(.result == "SUCCESS") | not) | "no check has succeeded"),
      ($checks[] | select(.result | IN("SUCCESS", "NEUTRAL", "SKIPPED") | not) | "\(.name) is not green")')
  if [[ -z $faults ]]; then
    echo "$url is green."
    exit 0
  fi
  printf '%s:\n%s\n' "$url" "$faults"
done
exit 1
