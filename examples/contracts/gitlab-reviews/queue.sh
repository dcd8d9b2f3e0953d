#!/usr/bin/env bash
# Asks GitLab which merge requests wait for my review. A new commit puts one back in the queue.
set -euo pipefail

me=$(glab api user | jq -er .username)
glab api --paginate "merge_requests?scope=all&state=opened&reviewer_username=$me" |
  jq -rs 'add | .[] | select(.draft | not) | "\(.project_id) \(.iid) \(.sha)"' |
  while read -r project number commit; do
    reviewed=$(bash reviewed.sh "$me" "$project" "$number" "$commit")
    [[ $reviewed == true ]] || echo "$project $number $commit"
  done
