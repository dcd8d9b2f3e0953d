#!/usr/bin/env bash
# An agent that does all its work through `terrarium mcp`.
set -eu
coproc terrarium mcp

send() { echo "{\"jsonrpc\":\"2.0\",$1}" >&"${COPROC[1]}"; }
ask() {
  send "\"id\":$((++requests)),\"method\":\"$1\",\"params\":$2"
  read -r answer <&"${COPROC[0]}"
}
# call TOOL ARGUMENTS PATTERN
call() {
  ask tools/call "{\"name\":\"terrarium_$1\",\"arguments\":{$2}}"
  [[ $answer =~ $3 ]] || { echo "$1: $answer" && exit 1; }
}

requests=0
ask initialize '{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}'
send '"method":"notifications/initialized"'
call gate '"action":"check"' '"ok":false'
call spawn '"command":"touch made","proof":"test -e made"' 'ter_[0-9a-f-]+'
run="\"id\":\"${BASH_REMATCH[0]}\""
call wait "$run" '"passed":true'
call verify "$run" '"passed":true'
call gate "\"action\":\"accept\",$run" '"ok":true'
call gate '"action":"check"' '"state":"gated"'
call events '' 'not for the agent'
echo "every call held"
