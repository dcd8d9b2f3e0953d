# Copy to .github/workflows/, and set the three repository variables that it reads.
name: receipt
on: pull_request
permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      # The branch itself: a merge commit is a tree that no proof saw.
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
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
          task: task.md
          base: ${{ github.event.pull_request.base.sha }}
          max-age: 168h
