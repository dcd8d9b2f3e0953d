#!/usr/bin/env bash
# Installs the coding agents that the `tools` tests run, and prints the folder of their programs.
# Every clone shares the copy, and a second call finds it there.
set -euo pipefail

agents=(
  @anthropic-ai/claude-code@2.1.358
  @openai/codex@0.177.3
  @earendil-works/pi-coding-agent@1.10.0
  opencode-ai@1.19.5
)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/terrarium-ci/agents
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

# pi needs Node 22.19 or later.
has_recent_node() {
  node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(major > 22 || (major == 22 && minor >= 19) ? 0 : 1)' 2>/dev/null
}

PATH=$cache/node/bin:$PATH
if ! has_recent_node; then
  if ! command -v micromamba >/dev/null; then
    echo "Install Node 22.19 or later, or micromamba to fetch it." >&2
    exit 1
  fi
  rm -rf "$cache/node"
  micromamba create --quiet --yes --prefix "$cache/node" --channel conda-forge 'nodejs>=22.19' >&2
  hash -r
fi

if [[ $(cat "$cache/complete" 2>/dev/null) != "${agents[*]}" ]]; then
  rm -rf "$cache/complete" "${cache:?}/bin" "${cache:?}/lib"
  npm install --global --prefix "$cache" --no-audit --no-fund --loglevel error "${agents[@]}" >&2
  echo "${agents[*]}" >"$cache/complete"
fi
ln -sfn "$(node -p process.execPath)" "$cache/bin/node"
echo "$cache/bin"
