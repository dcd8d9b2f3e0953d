#!/bin/sh
# A scripted agent. Two of its suggestions are sound, and one cites a file that does not exist.
tr -d '\n' <<'END'
TERRARIUM_HANDOFF={"suggestions":[
{"kind":"inbox","title":"A day has 24 hours","body":"hours_in_days multiplies by 12, so the test fails.","sources":["units.sh:4","bash test.sh"]},
{"kind":"adr","title":"Decide whether fractions are allowed","body":"Shell arithmetic takes whole numbers only, so 1.5 hours is an error.","sources":["units.sh:3-4"]},
{"kind":"prd","title":"Expire the cache","body":"The cache grows for ever.","sources":["cache.sh:10"]}]}
END
printf '\nTERRARIUM_RESULT={"nonce":"%s","summary":"%s"}\n' "$TERRARIUM_NONCE" "Three suggestions"
