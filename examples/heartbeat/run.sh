#!/usr/bin/env bash
# Ticks a loop from a heartbeat until its proof passes.
# It works on a copy, with a throw-away store and home. Set TERRARIUM to use a binary that is already built.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../common.sh
source "$here/../common.sh"

export HOME=$scratch
mkdir "$HOME/bin"
ln -s "$binary" "$HOME/bin/terrarium"
# An entry runs in a login shell, whose PATH comes from the profile.
printf 'PATH=%q:%q\n' "$HOME/bin" "$PATH" >"$HOME/.bash_profile"
cp -R "$here" "$HOME/example"
cd "$HOME/example"

show terrarium heartbeat list
show terrarium heartbeat watch
show terrarium heartbeat logs count
show terrarium heartbeat run status
