name: terrarium verify
description: Check that a checkout is the tree that passed its task, by a signed receipt

inputs:
  key:
    description: The trusted public keys as PEM text, or the path of one. Keep it out of the tree under test
    required: true
  receipts:
    description: The receipts, one path on each line
    default: receipt.json
  task:
    description: The task file that must have been run
    required: true
  tree:
    description: The folder that must hold exactly the run's output. Empty skips the check
    default: .
  base:
    description: A git revision in which the task and its protected paths must be the same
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
  binary:
    description: A terrarium that is already installed. Without it, the action builds its own with cargo

runs:
  using: composite
  steps:
    - name: Build terrarium
      if: inputs.binary == ''
      shell: bash
      # In the checkout, rustup would obey the files of the tree under test.
      working-directory: ${{ github.action_path }}
      run: cargo install --locked --path . --root "$RUNNER_TEMP/terrarium" --target-dir "$RUNNER_TEMP/terrarium/build"
    - name: Verify
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TERRARIUM: ${{ inputs.binary }}
        TERRARIUM_VERIFY_KEY: ${{ inputs.key }}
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
        # GitHub does not enforce `required`, and with no task any passed receipt would do.
        if [[ -z $TERRARIUM_VERIFY_TASK ]]; then
          echo "error: the input 'task' is empty; name the task file that must have been run" >&2
          exit 2
        fi
        export TERRARIUM="${TERRARIUM:-$RUNNER_TEMP/terrarium/bin/terrarium}"
        export TERRARIUM_VERIFY_MARKDOWN="${TERRARIUM_VERIFY_MARKDOWN:-$GITHUB_STEP_SUMMARY}"
        "$GITHUB_ACTION_PATH/packaging/ci/verify.sh"
