#!/usr/bin/env bash
# Usage: install.sh FOLDER
# Puts terrarium at FOLDER/bin/terrarium for a CI job, and prints the name of its cache entry, if any.
#
# With TERRARIUM_URL and TERRARIUM_SHA256, it downloads that tarball. Otherwise it takes the cached
# build of the source around this script, or compiles that source. docs/ci.md has the settings.
#
# The cache is an artifact of a run on the default branch. It is never the service's own cache, to which
# a pull request's code can write.
set -euo pipefail

refuse() {
  echo "error: $1" >&2
  exit 2
}

(($# == 1)) || refuse "usage: $0 FOLDER"
folder=$(realpath -m "$1")
binary=$folder/bin/terrarium
url=${TERRARIUM_URL:-}
sha256=${TERRARIUM_SHA256:-}

# In the tree under test, rustup and cargo would obey that tree's files.
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# After a failure, no later step may find an earlier binary.
rm -f "$binary"

# fetch URL FILE [HEADER]: the header is not an argument of curl's, where other users could read it.
fetch() {
  curl --disable --fail --silent --show-error --location --globoff --proto =https,http,file \
    --retry 3 --max-time 300 --header @- --output "$2" --url "$1" <<<"${3:-}"
}

install_pinned() {
  [[ -n $url && -n $sha256 ]] || refuse "the tarball's URL and its SHA-256 go together; set both or neither"
  [[ $sha256 =~ ^[[:xdigit:]]{64}$ ]] || refuse "the SHA-256 must be 64 hexadecimal digits, as in SHA256SUMS"
  command -v curl >/dev/null || refuse "curl is not installed; add it to the job's image"
  fetch "$url" "$scratch/tarball" || refuse "cannot download the tarball; check its URL"

  local actual
  actual=$(sha256sum <"$scratch/tarball")
  actual=${actual%% *}
  [[ $actual == "${sha256,,}" ]] ||
    refuse "the download's SHA-256 is $actual, not $sha256, so nothing was unpacked; check both against the release"

  tar --extract --gzip --to-stdout --file "$scratch/tarball" --wildcards '*/bin/terrarium' >"$scratch/terrarium" ||
    refuse "the download has no bin/terrarium; give the URL of the .tar.gz file"
  install -D "$scratch/terrarium" "$binary"
}

# A build fits only the same source, on the same kind of machine.
cache_entry() {
  {
    uname -m
    getconf GNU_LIBC_VERSION 2>/dev/null || true
    find . \( -path ./.git -o -path ./target \) -prune -o -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
  } | sha256sum | sed 's/^\([0-9a-f]*\).*/terrarium-\1/'
}

# Only the newest scheduled run of this same workflow is trusted, as GitHub always starts that from the
# default branch. A push would not do: a tag can have the default branch's name.
restore_from_github() {
  local actions=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions
  local login="Authorization: Bearer $TERRARIUM_GITHUB_TOKEN"
  local workflow=${GITHUB_WORKFLOW_REF%%@*}
  local run artifact
  fetch "$actions/workflows/${workflow##*/}/runs?event=schedule&status=success&per_page=1" "$scratch/runs" "$login" || return
  run=$(jq --exit-status 'first(.workflow_runs[] | select(.event == "schedule")).id' "$scratch/runs") || return
  fetch "$actions/runs/$run/artifacts?name=$entry" "$scratch/artifacts" "$login" || return
  artifact=$(jq --exit-status --arg name "$entry" 'first(.artifacts[] | select(.name == $name)).id' "$scratch/artifacts") || return
  fetch "$actions/artifacts/$artifact/zip" "$scratch/cache.zip" "$login" || return
  unzip -p "$scratch/cache.zip" terrarium >"$scratch/terrarium"
}

restore_from_gitlab() {
  local branch=${CI_DEFAULT_BRANCH//\//%2F}
  local artifacts=$CI_API_V4_URL/projects/$CI_PROJECT_ID/jobs/artifacts/$branch
  fetch "$artifacts/download?job=terrarium-cache" "$scratch/cache.zip" "JOB-TOKEN: $CI_JOB_TOKEN" || return
  unzip -p "$scratch/cache.zip" "terrarium-cache/$entry" >"$scratch/terrarium"
}

restore() {
  if [[ -n ${TERRARIUM_GITHUB_TOKEN:-} ]]; then
    restore_from_github || return
  elif [[ -n ${GITLAB_CI:-} ]]; then
    restore_from_gitlab || return
  else
    return 1
  fi
  chmod +x "$scratch/terrarium"
  [[ $("$scratch/terrarium" --version) == 'terrarium '* ]]
}

if [[ -n $url || -n $sha256 ]]; then
  install_pinned
  exit 0
fi

entry=$(cache_entry)
if restore; then
  echo "Using the cached build $entry" >&2
  install -D "$scratch/terrarium" "$binary"
else
  echo "No cached build could be fetched, so terrarium is compiled. docs/ci.md says how to avoid that." >&2
  command -v cargo >/dev/null || refuse "cargo is not installed; install Rust, or pin a tarball by its URL and SHA-256"
  cargo install --locked --force --path . --root "$folder" --target-dir "$scratch/build" >&2
fi
echo "$entry"
