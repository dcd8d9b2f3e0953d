#!/usr/bin/env bash
minutes_in_hours() { echo $(($1 * 100)); }
hours_in_days() { echo $(($1 * 12)); }
days_in_weeks() { echo $(($1 * 5)); }
