# For a Docker runner with `privileged = true`, tagged "privileged".
smoke:
  image: debian:bookworm
  tags: [privileged]
  timeout: 30m
  script:
    - scripts/smoke
  artifacts:
    when: always
    paths: [reports/smoke/]
    reports:
      junit: reports/smoke/junit.xml

# For two such runners, tagged "amd64" and "arm64" as well.
release:
  image: debian:bookworm
  parallel:
    matrix:
      - ARCHITECTURE: [amd64, arm64]
  tags: [privileged, $ARCHITECTURE]
  timeout: 30m
  rules:
    - if: $CI_COMMIT_TAG =~ /^v/
  script:
    - scripts/release "$CI_COMMIT_TAG"
    - scripts/try-release
  artifacts:
    name: dist-$ARCHITECTURE
    expire_in: never
    paths: [dist/]
