#!/usr/bin/env bash
# Scans a copy of a small project with a scripted agent: by hand, and then from the stop hook.
# It has a throw-away store. Set TERRARIUM to use a binary that is already built.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../common.sh
source "$here/../common.sh"

cp -R "$here/project" "$here/agent.sh" "$scratch/"
cd "$scratch/project"
export TERRARIUM_AGENT="sh '$scratch/agent.sh'"

show terrarium refine --quiet
show cat ai-suggestions/inbox.md ai-suggestions/adrs/*.md

show terrarium refine on
printf '\nA turn that the user did not start comes to its end, and the agent suggests the same again.\n'
show terrarium hook <<<'{"hook_event_name":"Stop"}'
while [[ $(terrarium refine status --json) == *'"scanning": true'* ]]; do sleep 0.1; done
show terrarium refine status
