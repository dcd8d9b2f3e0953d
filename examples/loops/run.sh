#!/usr/bin/env bash
# Runs the four example loops: a fix over several ticks, parallel steps, a backlog and a watch.
# It works on copies, with a throw-away store. Set TERRARIUM to use a binary that is already built.
set -euo pipefail

loops=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../common.sh
source "$loops/../common.sh"

# enter NAME TITLE: moves to a copy of an example.
enter() {
  printf '\n== %s\n' "$2"
  cp -R "$loops/$1" "$scratch/"
  cd "$scratch/$1"
}

enter fix "One fix a tick, each on the draft of the last"
show terrarium loop run loop.md --yes --apply
show terrarium verify receipt.json
show bash test.sh

enter steps "Two steps side by side, then one that needs both"
show terrarium loop run loop.md --yes --apply
show terrarium verify receipt.json
show cat report.txt

enter backlog "One backlog item a tick"
show terrarium loop run loop.md --yes --apply
show terrarium verify receipt.json
show cat BACKLOG.md

enter watch "A watch, whose proof someone else makes pass"
show terrarium loop tick loop.md || [[ $? == 75 ]]
printf '\n$ echo merged > status.txt\n'
echo merged >status.txt
show terrarium loop run loop.md
show terrarium verify receipt.json

printf '\nAll four loops met their gates.\n'
