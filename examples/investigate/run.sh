#!/usr/bin/env bash
# Investigates a small project with a scripted agent, and a throw-away store.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../common.sh
source "$here/../common.sh"

cp -R "$here/project" "$scratch/"
cd "$scratch/project"
show terrarium investigate 'What happens when a command keeps failing?' --agent "bash '$here/agent.sh'"
