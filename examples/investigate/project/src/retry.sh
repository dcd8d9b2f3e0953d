#!/usr/bin/env bash
# Runs a command until it works.
ATTEMPTS=3
for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
  "$@" && exit 0
done
exit 1
