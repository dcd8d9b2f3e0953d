# shellcheck shell=bash
# Gives an example `terrarium`, `show`, and a `$scratch` folder with a throw-away store.
# Set TERRARIUM to use a binary that is already built.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ -z ${TERRARIUM:-} ]]; then
  TERRARIUM=$(
    cargo build --locked --manifest-path "$(dirname "${BASH_SOURCE[0]}")/../Cargo.toml" \
      --message-format json-render-diagnostics | sed -n 's|.*"executable":"\([^"]*/terrarium\)".*|\1|p'
  )
fi
binary=$(realpath "$(command -v "$TERRARIUM")")
export TERRARIUM_HOME=$scratch/store

terrarium() { "$binary" "$@"; }

# show COMMAND...: shows a command as it would be typed, and runs it. It must succeed.
show() {
  local word line=
  for word; do
    if [[ $word =~ ^[[:alnum:]_./:=,+@%-]+$ ]]; then
      line+=" $word"
    elif [[ $word == *\'* && $word != *[\"\$\`\\!]* ]]; then
      line+=" \"$word\""
    else
      line+=" '${word//\'/\'\\\'\'}'"
    fi
  done
  printf '\n$%s\n' "$line"
  "$@"
}
