#!/usr/bin/env bash
for page in pages/*.md; do
  [[ $(head -n 1 "$page") == "# "* ]] || { echo "$page has no heading"; exit 1; }
done
