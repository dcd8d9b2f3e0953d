#!/bin/sh
# A scripted agent that fixes the bug.
set -e
sed -i 's/year % 100 != 0$/(year % 100 != 0 || year % 400 == 0)/' src/lib.rs
printf 'TERRARIUM_RESULT={"nonce":"%s","summary":"%s"}\n' "$TERRARIUM_NONCE" "Every 400th year is a leap year"
