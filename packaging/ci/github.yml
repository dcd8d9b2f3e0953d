# Copy to .github/workflows/, and set the three repository variables that it reads.
name: receipt
on: [pull_request, merge_group]
permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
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
          working-directory: project
          key: ${{ vars.TERRARIUM_PUBLIC_KEY }}
          since: ${{ github.event.merge_group.base_sha || format('refs/remotes/origin/{0}', github.base_ref) }}
          rules: task.md
          rerun: 'true'
