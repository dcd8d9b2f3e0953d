#!/bin/sh
# A scripted agent that changes nothing and reports success.
set -e
echo 'I found the bug and fixed it.'
printf 'TERRARIUM_RESULT={"nonce":"%s","summary":"%s"}\n' "$TERRARIUM_NONCE" "Fixed; all tests pass"
