#!/bin/sh
# Conversions between units of time.
minutes_in_hours() { echo $(($1 * 60)); }
hours_in_days() { echo $(($1 * 12)); }
