# Copy into .gitlab-ci.yml. In the project's CI/CD settings, set TERRARIUM_VERIFY_KEY to the public
# key, and TERRARIUM_REPOSITORY and TERRARIUM_REVISION to the terrarium that is to be built.
receipt:
  image: rust:1
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: '0'
    TERRARIUM_VERIFY_TASK: task.md
    TERRARIUM_VERIFY_TREE: .
    TERRARIUM_VERIFY_BASE: $CI_MERGE_REQUEST_DIFF_BASE_SHA
    TERRARIUM_VERIFY_REQUIRE_PROOF: 'true'
    TERRARIUM_VERIFY_JUNIT: terrarium.xml
  before_script:
    - source=$(mktemp -d)
    - git clone --quiet "$TERRARIUM_REPOSITORY" "$source"
    - (cd "$source" && git checkout --quiet "$TERRARIUM_REVISION" && cargo install --locked --path .)
  script:
    - '"$source/packaging/ci/verify.sh"'
  artifacts:
    when: always
    reports:
      junit: terrarium.xml
