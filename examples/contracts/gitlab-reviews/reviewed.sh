#!/usr/bin/env bash
# reviewed.sh USER PROJECT NUMBER COMMIT: prints whether USER has posted a review of that commit.
set -euo pipefail

glab api --paginate "projects/$2/merge_requests/$3/notes" |
  jq -s --arg user "$1" --arg mark "Reviewed $4" \
    'add | any(.author.username == $user and (.body | startswith($mark)))'
