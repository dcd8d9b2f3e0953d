name: terrarium verify
description: Check that signed receipts cover a pull request, or that a checkout is the tree that passed its task

inputs:
  key:
    description: The trusted public keys as PEM or OpenSSH text, or the path of a file or folder of them. Keep it out of the tree under test
    required: true
  since:
    description: The branch that a pull request is for. The receipts that it adds must then cover all that it changes
  rules:
    description: With `since`, the task files whose terms each receipt must have kept to, one path on each line
  allow-uncovered:
    description: With `since`, accept changes that no receipt covers (true or false)
    default: 'false'
  allow-rebased:
    description: With `since`, accept a tree that no proof saw (true or false)
    default: 'false'
  receipts:
    description: Without `since`, the receipts, one path on each line
    default: receipt.json
  task:
    description: Without `since`, the task file that must have been run
  tree:
    description: Without `since`, the folder that must hold exactly the run's output. Empty skips the check
    default: .
  base:
    description: Without `since`, a git revision in which the task and its protected paths must be the same
  policy:
    description: A policy that the run may not have been looser than
  rerun:
    description: Run the proof again in a sandbox (true or false)
    default: 'false'
  require-proof:
    description: Refuse a run that had no proof (true or false)
    default: 'true'
  max-age:
    description: Refuse a run that ended longer ago than this, such as 24h
  junit:
    description: Where to write a JUnit report
  markdown:
    description: Where to write a Markdown report. Without it, the report is the job's summary
  working-directory:
    description: The folder in which relative paths start
    default: .
  url:
    description: The URL of a terrarium tarball. It needs `sha256`. Without it or `binary`, the action takes a cached build or compiles one
  sha256:
    description: The SHA-256 that the tarball at `url` must have
  binary:
    description: A terrarium that is already installed
  token:
    description: A token that can read this repository's artifacts, which hold the cached build. Empty turns the cache off
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Install terrarium
      shell: bash
      env:
        TERRARIUM: ${{ inputs.binary }}
        TERRARIUM_URL: ${{ inputs.url }}
        TERRARIUM_SHA256: ${{ inputs.sha256 }}
        TERRARIUM_GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        if [[ -z $TERRARIUM ]]; then
          "$GITHUB_ACTION_PATH/packaging/ci/install.sh" "$RUNNER_TEMP/terrarium"
        elif [[ -n $TERRARIUM_URL || -n $TERRARIUM_SHA256 ]]; then
          echo "error: the input 'binary' cannot be combined with 'url' or 'sha256'; remove one of them" >&2
          exit 2
        fi
    - name: Verify
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TERRARIUM: ${{ inputs.binary }}
        TERRARIUM_VERIFY_KEY: ${{ inputs.key }}
        TERRARIUM_VERIFY_SINCE: ${{ inputs.since }}
        TERRARIUM_VERIFY_RULES: ${{ inputs.rules }}
        TERRARIUM_VERIFY_ALLOW_UNCOVERED: ${{ inputs.allow-uncovered }}
        TERRARIUM_VERIFY_ALLOW_REBASED: ${{ inputs.allow-rebased }}
        TERRARIUM_VERIFY_RECEIPTS: ${{ inputs.receipts }}
        TERRARIUM_VERIFY_TASK: ${{ inputs.task }}
        TERRARIUM_VERIFY_TREE: ${{ inputs.tree }}
        TERRARIUM_VERIFY_BASE: ${{ inputs.base }}
        TERRARIUM_VERIFY_POLICY: ${{ inputs.policy }}
        TERRARIUM_VERIFY_RERUN: ${{ inputs.rerun }}
        TERRARIUM_VERIFY_REQUIRE_PROOF: ${{ inputs.require-proof }}
        TERRARIUM_VERIFY_MAX_AGE: ${{ inputs.max-age }}
        TERRARIUM_VERIFY_JUNIT: ${{ inputs.junit }}
        TERRARIUM_VERIFY_MARKDOWN: ${{ inputs.markdown }}
      run: |
        # With neither, any passed receipt would do.
        if [[ -z $TERRARIUM_VERIFY_TASK && -z ${TERRARIUM_VERIFY_SINCE:-} ]]; then
          echo "error: the inputs 'since' and 'task' are both empty; set one of them" >&2
          exit 2
        fi
        export TERRARIUM="${TERRARIUM:-$RUNNER_TEMP/terrarium/bin/terrarium}"
        export TERRARIUM_VERIFY_MARKDOWN="${TERRARIUM_VERIFY_MARKDOWN:-$GITHUB_STEP_SUMMARY}"
        "$GITHUB_ACTION_PATH/packaging/ci/verify.sh"
