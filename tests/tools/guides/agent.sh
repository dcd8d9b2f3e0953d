#!/usr/bin/env bash
# Stands in for `claude` in the guides. It does the work that its prompt names, and answers as that agent does.
set -euo pipefail

# add_test NAME STATEMENT
add_test() {
  printf '\n    def %s(self):\n        %s\n' "$1" "$2" >>tests/test_pager.py
}

prompt=$(cat)
case ${TERRARIUM_ITEM:-$prompt} in
  *'short last page'*)
    sed -i 's|items // size|(items + size - 1) // size|' pager.py
    add_test test_short_page 'self.assertEqual(pager.pages(147, 12), 13)'
    ;;
  *'size of zero'*)
    sed -i '/^def pages/a\    if size < 1:\n        raise ValueError("the size must be positive")' pager.py
    add_test test_no_size 'self.assertRaises(ValueError, pager.pages, 1, 0)'
    ;;
  *page_of*)
    # Its first try is wrong, so that the loop has something to do.
    if grep -q page_of pager.py; then
      sed -i 's|index // size$|& + 1|' pager.py
    else
      printf '\n\ndef page_of(index, size):\n    return index // size\n' >>pager.py
      add_test test_page_of 'self.assertEqual(pager.page_of(25, 10), 3)'
    fi
    ;;
  *releases*)
    echo packaging >>requirements.txt
    printf '\n\ndef by_version(names):\n    from packaging.version import Version\n\n    return sorted(names, key=Version)\n' >>pager.py
    add_test test_versions 'self.assertEqual(pager.by_version(["1.10", "1.9"]), ["1.9", "1.10"])'
    ;;
  *) exit 1 ;;
esac

answer='TERRARIUM_HANDOFF={"status":"done"}
TERRARIUM_RESULT={"nonce":"'$TERRARIUM_NONCE'","summary":"Did it, with a test"}'
jq --null-input --compact-output --arg answer "$answer" '{
  type: "result", result: $answer, num_turns: 1, total_cost_usd: 0.01,
  modelUsage: {script: {inputTokens: 10, outputTokens: 10}}
}'
