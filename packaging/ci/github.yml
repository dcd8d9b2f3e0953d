# Copy to .github/workflows/, and set the repository variables TERRARIUM_PUBLIC_KEY,
# TERRARIUM_REPOSITORY and TERRARIUM_REVISION. To download terrarium instead of compiling it, also
# set TERRARIUM_URL and TERRARIUM_SHA256.
name: receipt
on:
  pull_request:
  merge_group:
  schedule:
    - cron: 17 4 * * *
permissions:
  contents: read
  actions: read

jobs:
  # Keeps a build for `verify`, which trusts whatever a scheduled run of this workflow uploads.
  # Let no job of that run execute other code.
  cache:
    if: github.event_name == 'schedule' && vars.TERRARIUM_URL == ''
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.TERRARIUM_REPOSITORY }}
          ref: ${{ vars.TERRARIUM_REVISION }}
          path: terrarium
          persist-credentials: false
      - uses: ./terrarium/packaging/ci/cache

  verify:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    steps:
      # With no repository, the second checkout would be the pull request's own, and so would the verifier.
      - name: Check the settings
        if: vars.TERRARIUM_REPOSITORY == '' || vars.TERRARIUM_REVISION == ''
        run: |
          echo "error: TERRARIUM_REPOSITORY or TERRARIUM_REVISION is empty; for forks, write the values into this file" >&2
          exit 2
      # The branch itself, with all the files and the history that its receipts are checked against.
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          submodules: recursive
          lfs: true
          path: project
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.TERRARIUM_REPOSITORY }}
          ref: ${{ vars.TERRARIUM_REVISION }}
          path: terrarium
          persist-credentials: false
      - uses: ./terrarium
        with:
          url: ${{ vars.TERRARIUM_URL }}
          sha256: ${{ vars.TERRARIUM_SHA256 }}
          working-directory: project
          key: ${{ vars.TERRARIUM_PUBLIC_KEY }}
          since: ${{ github.event.merge_group.base_sha || format('refs/remotes/origin/{0}', github.base_ref) }}
          rules: task.md
          rerun: 'true'
