name: terrarium cache
description: In a scheduled run, keep a build of terrarium for the jobs of this workflow that verify pull requests

inputs:
  token:
    description: A token that can read this repository's artifacts, so that an unchanged build is not compiled again
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Install terrarium
      id: install
      shell: bash
      env:
        TERRARIUM_URL: ''
        TERRARIUM_SHA256: ''
        TERRARIUM_GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        entry=$("$GITHUB_ACTION_PATH/../install.sh" "$RUNNER_TEMP/terrarium")
        echo "entry=$entry" >>"$GITHUB_OUTPUT"
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.install.outputs.entry }}
        path: ${{ runner.temp }}/terrarium/bin/terrarium
        if-no-files-found: error
        retention-days: 3
