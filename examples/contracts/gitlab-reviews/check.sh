#!/usr/bin/env bash
# The proof of one tick: there is a review, and GitLab has each one that is written here.
set -euo pipefail
shopt -s failglob

me=$(glab api user | jq -er .username)
for file in reviews/*.md; do
  IFS=- read -r project number commit <<<"$(basename "$file" .md)"
  if [[ $(bash reviewed.sh "$me" "$project" "$number" "$commit") != true ]]; then
    echo "$file has not been posted."
    exit 1
  fi
done
