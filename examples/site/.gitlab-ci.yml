# A merge request builds what it changes and what depends on that, on every system in ebrig.toml.
# The default branch builds what the cache lacks, fills the cache, and publishes a bundle for each system.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

stages: [plan, build]

# A runner that keeps its cache must not hand the builds of a merge request to the default branch.
.caches:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables:
        EBRIG_CACHE_DIR: ~/.cache/ebrig-review
    - when: on_success

# A merge request has no signing key. It reads the cache of the default branch, and writes to another one.
plan:
  extends: .caches
  stage: plan
  tags: [ebrig]
  variables:
    GIT_DEPTH: "0"  # so that the clone holds the commit to compare with
  script:
    - |
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        ebrig ci gitlab --split --changed "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --dependants --trust any \
          --remote-cache "oci://$CI_REGISTRY_IMAGE/review" --remote-cache "oci://$CI_REGISTRY_IMAGE/ebrig" > matrix.yml
      else
        ebrig ci gitlab --split --reuse --export > matrix.yml
      fi
  artifacts:
    paths: [matrix.yml]

matrix:
  extends: .caches
  stage: build
  trigger:
    include:
      - artifact: matrix.yml
        job: plan
    strategy: depend  # the child's result becomes this job's
