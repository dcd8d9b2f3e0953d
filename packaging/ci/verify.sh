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

# The setting is a file's path, or the text of one or more keys.
add_keys() {
  local rest=$1 end='-----END PUBLIC KEY-----' file
  [[ $rest != *'PRIVATE KEY'* ]] || refuse "TERRARIUM_VERIFY_KEY holds a private key; give the public one"
  if [[ $rest != *"$end"* ]]; then
    flags+=("--key=$rest")
  fi
  while [[ $rest == *"$end"* ]]; do
    file=$scratch/key-${#flags[@]}.pem
    printf '%s\n' "${rest%%"$end"*}$end" >"$file"
    flags+=("--key=$file")
    rest=${rest#*"$end"}
  done
}

[[ -n ${TERRARIUM_VERIFY_KEY:-} ]] ||
  refuse "TERRARIUM_VERIFY_KEY is empty; set it to what 'terrarium key export' prints"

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
    TASK | TREE | BASE | POLICY | MAX_AGE | JUNIT | MARKDOWN)
      [[ -z $value ]] || flags+=("${flag,,}=$value")
      ;;
    RERUN | REQUIRE_PROOF)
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

"${TERRARIUM:-terrarium}" verify "${flags[@]}" -- "${receipts[@]:-receipt.json}"
