# A merge request builds the easyconfigs that it affects, on every system in ebrig.toml. A schedule, or a
# pipeline started by hand, builds them all. The runners need ebrig and a container engine.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE =~ /^(merge_request_event|schedule|web)$/

stages: [plan, build]

plan:
  stage: plan
  tags: [ebrig]
  variables:
    GIT_DEPTH: "0"  # so that the clone holds the commit to compare with
  script:
    - ebrig ci gitlab ${CI_MERGE_REQUEST_DIFF_BASE_SHA:+--changed "$CI_MERGE_REQUEST_DIFF_BASE_SHA"} > matrix.yml
  artifacts:
    paths: [matrix.yml]

matrix:
  stage: build
  trigger:
    include:
      - artifact: matrix.yml
        job: plan
    strategy: depend  # the child's result becomes this job's
