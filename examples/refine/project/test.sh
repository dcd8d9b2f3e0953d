#!/bin/sh
. ./units.sh
[ "$(minutes_in_hours 2)" = 120 ] || { echo "units.sh: minutes_in_hours is wrong"; exit 1; }
[ "$(hours_in_days 2)" = 48 ] || { echo "units.sh: hours_in_days is wrong"; exit 1; }
