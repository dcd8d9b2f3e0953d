#!/usr/bin/env bash
# Holds if the queue is empty now. A queue that cannot be read is not an empty one.
set -euo pipefail

waiting=$(bash queue.sh)
if [[ $waiting ]]; then
  printf 'Waiting for review:\n%s\n' "$waiting"
  exit 1
fi
echo "The queue is empty."
