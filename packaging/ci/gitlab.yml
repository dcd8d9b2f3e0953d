# Copy into .gitlab-ci.yml. In the project's CI/CD settings, set TERRARIUM_VERIFY_KEY to the public
# keys, and TERRARIUM_REPOSITORY and TERRARIUM_REVISION to terrarium's source. To download terrarium
# instead of compiling it, also set TERRARIUM_URL and TERRARIUM_SHA256.
.terrarium:
  image: rust:1
  # Other jobs run a merge request's code, so nothing that they leave is unpacked here.
  cache: []
  dependencies: []
  before_script:
    - source=$(mktemp -d)
    - prefix=$(mktemp -d)
    - git clone --quiet "$TERRARIUM_REPOSITORY" "$source"
    - git -C "$source" checkout --quiet "$TERRARIUM_REVISION"
    - entry=$("$source/packaging/ci/install.sh" "$prefix")

# Keeps a build for `receipt`, which asks for it by this job's name.
terrarium-cache:
  extends: .terrarium
  rules:
    - if: $TERRARIUM_URL
      when: never
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_STRATEGY: none
  script:
    - rm -rf terrarium-cache
    - install -D "$prefix/bin/terrarium" "terrarium-cache/$entry"
  artifacts:
    paths: [terrarium-cache]
    expire_in: 3 days

receipt:
  extends: .terrarium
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
  script:
    # The target as it is now. This also serves a merged-results pipeline, whose HEAD is a merge with it.
    - git fetch --quiet origin "+refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/terrarium/target"
    - TERRARIUM=$prefix/bin/terrarium "$source/packaging/ci/verify.sh"
  artifacts:
    when: always
    reports:
      junit: terrarium.xml
