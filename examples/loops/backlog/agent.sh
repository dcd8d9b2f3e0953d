#!/usr/bin/env bash
# Stands in for an agent. It writes the page of the first open item, and finds one more on the way.
set -eu
[[ $(<BACKLOG.md) =~ \[\ \]\ Write\ pages/([a-z]+)\.md ]]
page=${BASH_REMATCH[1]}
echo "# ${page^}" >"pages/$page.md"

found=
[[ $page != usage ]] || found='"Write pages/options.md"'
echo "TERRARIUM_HANDOFF={\"item\":\"Write pages/$page.md\",\"status\":\"done\",\"items\":[$found]}"
