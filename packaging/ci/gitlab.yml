# Copy into .gitlab-ci.yml. In the project's CI/CD settings, set TERRARIUM_VERIFY_KEY to the public
# keys, and TERRARIUM_REPOSITORY and TERRARIUM_REVISION to the terrarium that is to be built.
receipt:
  image: rust:1
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: '0'
    GIT_SUBMODULE_STRATEGY: recursive
    TERRARIUM_VERIFY_SINCE: refs/terrarium/target
    TERRARIUM_VERIFY_RULES: task.md
    TERRARIUM_VERIFY_RERUN: 'true'
    TERRARIUM_VERIFY_REQUIRE_PROOF: 'true'
    TERRARIUM_VERIFY_JUNIT: terrarium.xml
  before_script:
    - source=$(mktemp -d)
    - git clone --quiet "$TERRARIUM_REPOSITORY" "$source"
    - (cd "$source" && git checkout --quiet "$TERRARIUM_REVISION" && cargo install --locked --path .)
  script:
    # The target as it is now. This also serves a merged-results pipeline, whose HEAD is a merge with it.
    - git fetch --quiet origin "+refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/terrarium/target"
    - '"$source/packaging/ci/verify.sh"'
  artifacts:
    when: always
    reports:
      junit: terrarium.xml
