# shellcheck shell=bash
# Gives an example `terrarium`, `show`, and a `$scratch` folder with a throw-away store.
# In a checkout it builds terrarium, and elsewhere it takes the one on PATH. Set TERRARIUM to use another binary.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

checkout=$(dirname "${BASH_SOURCE[0]}")/..
if [[ -z ${TERRARIUM:-} && -f $checkout/Cargo.toml ]] && grep -qx 'name = "terrarium"' "$checkout/Cargo.toml"; then
  TERRARIUM=$(
    cargo build --locked --manifest-path "$checkout/Cargo.toml" \
      --message-format json-render-diagnostics | sed -n 's|.*"executable":"\([^"]*/terrarium\)".*|\1|p'
  )
fi
if ! binary=$(type -P "${TERRARIUM:-terrarium}"); then
  echo "error: cannot find ${TERRARIUM:-terrarium}; put terrarium on PATH, or set TERRARIUM to the binary" >&2
  exit 2
fi
binary=$(realpath "$binary")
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
