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

slow:
  extends: engines
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 3h
  script: [CI=true scripts/test --slow]

# For a schedule, on runners that reach the registries and mirrors. A test keeps the list complete.
images:
  extends: .checks
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  # Shell runners of that architecture, each with an engine and Python 3.11.
  tags: [ebrig, $ARCH]
  timeout: 2h
  script:
    - python3 -m venv .venv && .venv/bin/pip install --quiet .
    - .venv/bin/ebrig image build --os "$OS" --arch "$ARCH" --rebuild --verbose
    - .venv/bin/ebrig build examples/hello/hello-1.0.eb --os "$OS" --arch "$ARCH" --easybuild "$EASYBUILD" --out test-results
  artifacts:
    paths: [test-results]
  parallel:
    matrix:
      - ARCH: [x86_64, aarch64, ppc64le]
        EASYBUILD: "5.4.1"
        OS: [almalinux-8, almalinux-9, centos-8.4, debian-12, debian-13, rhel-8, rhel-8.4, rhel-8.6, rhel-9, rocky-9,
             almalinux-10, rocky-10, opensuse-leap-15.5, ubuntu-20.04, ubuntu-22.04, ubuntu-24.04]
      - ARCH: [x86_64, aarch64]
        EASYBUILD: "5.4.1"
        OS: [debian-11, fedora-44, fedora-45, opensuse-leap-15, opensuse-leap-15.6, rocky-8]
      - { ARCH: [x86_64, aarch64, ppc64le], EASYBUILD: "4.9.4", OS: [centos-7, centos-7.9, ubuntu-18.04] }
      - { ARCH: [x86_64, ppc64le], EASYBUILD: "4.9.4", OS: centos-7.6 }
      - { ARCH: x86_64, EASYBUILD: "5.4.1", OS: centos-7.7 }
