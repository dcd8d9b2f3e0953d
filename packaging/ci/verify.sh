#!/usr/bin/env bash
# Runs `terrarium verify` for a CI job, and exits with its code. docs/ci.md lists the settings.
# Each is a variable TERRARIUM_VERIFY_NAME, so that no value is ever read as shell text.
set -euo pipefail

refuse() {
  echo "error: $1" >&2
  exit 2
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
flags=()
receipts=()

# The setting is a path, or the text of one or more keys.
add_keys() {
  [[ $1 != *'PRIVATE KEY'* ]] || refuse "TERRARIUM_VERIFY_KEY holds a private key; give the public one"
  if [[ $1 == *'PUBLIC KEY-----'* || $1 == *'ssh-ed25519 '* ]]; then
    printf '%s\n' "$1" >"$scratch/ci-variable"
    flags+=("--key=$scratch/ci-variable")
  else
    flags+=("--key=$1")
  fi
}

[[ -n ${TERRARIUM_VERIFY_KEY:-} ]] ||
  refuse "TERRARIUM_VERIFY_KEY is empty; set it to what 'terrarium key export' prints"

# A pull request has its own receipts and tree, so the action's defaults for those do not apply.
if [[ -n ${TERRARIUM_VERIFY_SINCE:-} ]]; then
  [[ ${TERRARIUM_VERIFY_RECEIPTS:-} != receipt.json ]] || TERRARIUM_VERIFY_RECEIPTS=
  [[ ${TERRARIUM_VERIFY_TREE:-} != . ]] || TERRARIUM_VERIFY_TREE=
fi

for variable in "${!TERRARIUM_VERIFY_@}"; do
  value=${!variable}
  name=${variable#TERRARIUM_VERIFY_}
  flag=--${name//_/-}
  case $name in
    KEY) add_keys "$value" ;;
    RECEIPTS)
      while IFS= read -r line; do
        [[ -z $line ]] || receipts+=("$line")
      done <<<"$value"
      ;;
    RULES)
      while IFS= read -r line; do
        [[ -z $line ]] || flags+=("--rules=$line")
      done <<<"$value"
      ;;
    SINCE | TASK | TREE | BASE | POLICY | MAX_AGE | JUNIT | MARKDOWN)
      [[ -z $value ]] || flags+=("${flag,,}=$value")
      ;;
    RERUN | REQUIRE_PROOF | ALLOW_UNCOVERED | ALLOW_REBASED)
      case $value in
        true) flags+=("${flag,,}") ;;
        false | '') ;;
        *) refuse "$variable must be true or false" ;;
      esac
      ;;
    # A misspelt setting would otherwise switch a check off.
    *) refuse "$variable is not a setting" ;;
  esac
done

if [[ -z ${TERRARIUM_VERIFY_SINCE:-} && ${#receipts[@]} == 0 ]]; then
  receipts=(receipt.json)
fi
"${TERRARIUM:-terrarium}" verify "${flags[@]}" -- "${receipts[@]}"
