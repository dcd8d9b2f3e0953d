#!/usr/bin/env bash
# Stands in for an agent. It fixes only the first failure, so each tick builds on the last one's draft.
set -eu
code=$(<units.sh)
case $(bash test.sh || true) in
  *"FAIL minutes_in_hours"*) code=${code/'* 100)'/'* 60)'} ;;
  *"FAIL hours_in_days"*) code=${code/'* 12)'/'* 24)'} ;;
  *"FAIL days_in_weeks"*) code=${code/'* 5)'/'* 7)'} ;;
esac
echo "$code" >units.sh
