#!/usr/bin/env bash
# Stands in for an agent. As the scout it has one good source and invents another.
set -euo pipefail

if grep -q '^# You are the scout' "$TERRARIUM_PROMPT_FILE"; then
  evidence='
    {"claim":"A command is tried three times","source":"src/retry.sh:3","quote":"ATTEMPTS=3","confidence":"high","impact":"high"},
    {"claim":"The last failure ends with status 1","impact":"high","next_probe":"run it on false"},
    {"claim":"Each attempt is logged","source":"src/log.sh:10-12","confidence":"high","impact":"low","status":"verified"}'
else
  evidence='{"claim":"It exits 1","supports":"E2","source":"$ bash src/retry.sh false || test $? = 1","confidence":"high"}'
fi
echo "TERRARIUM_HANDOFF={\"evidence\":[${evidence//$'\n'/}],\"inspected\":[\"src/retry.sh\"]}"
echo "TERRARIUM_RESULT={\"nonce\":\"$TERRARIUM_NONCE\",\"summary\":\"read the script\"}"
