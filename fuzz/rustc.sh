#!/usr/bin/env bash
# Runs rustc for `fuzz/run`, and adds libFuzzer's counters to each crate whose branches are worth exploring.
set -euo pipefail
case ${CARGO_CRATE_NAME:-} in
  # With counters, the libraries for searching and hashing would take most of each execution.
  aho_corasick | memchr | regex* | sha2) exec "$@" ;;
esac
# Build scripts and macros are compiled without `--target`.
[[ " $* " == *" --target "* ]] || exec "$@"
exec "$@" -Cpasses=sancov-module \
  -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
