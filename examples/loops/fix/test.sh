#!/usr/bin/env bash
source ./units.sh

expect() {
  local found
  found=$("$1" 2)
  [[ $found == "$2" ]] || { echo "FAIL $1: expected $2, found $found"; exit 1; }
  echo "ok   $1"
}

expect minutes_in_hours 120
expect hours_in_days 48
expect days_in_weeks 14
