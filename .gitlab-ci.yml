stages: [test]

.checks:
  stage: test
  artifacts:
    when: always
    reports:
      junit: test-results/junit.xml

quick:
  extends: .checks
  image: docker.io/library/python:3.11
  script: [scripts/test --quick]

# It starts a Docker daemon and nested containers of its own, so the runner must be privileged.
engines:
  extends: .checks
  image: docker.io/library/debian:13
  tags: [privileged]
  timeout: 1h
  variables:
    # Overlay filesystems cannot be nested, and the builds folder is a volume.
    TESTBED: $CI_BUILDS_DIR/ebrig-testbed
  script: [.ci/run]
