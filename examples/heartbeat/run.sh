#!/usr/bin/env bash
# Ticks a loop from a heartbeat until its gate is met.
# It works on a copy, with a throw-away store and home. Set TERRARIUM to use a binary that is already built.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
: "${TERRARIUM:=$(cargo build --locked --manifest-path "$here/../../Cargo.toml" \
  --message-format json-render-diagnostics | sed -n 's|.*"executable":"\([^"]*/terrarium\)".*|\1|p')}"
binary=$(realpath "$(command -v "$TERRARIUM")")

HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
export HOME TERRARIUM_HOME=$HOME/store
mkdir "$HOME/bin"
ln -s "$binary" "$HOME/bin/terrarium"
# An entry runs in a login shell, whose PATH comes from the profile.
printf 'PATH=%q:%q\n' "$HOME/bin" "$PATH" >"$HOME/.bash_profile"
cp -R "$here" "$HOME/example"
cd "$HOME/example"

for words in list watch 'logs count' 'run status'; do
  printf '\n$ terrarium heartbeat %s\n' "$words"
  read -ra arguments <<<"$words"
  "$binary" heartbeat "${arguments[@]}"
done
