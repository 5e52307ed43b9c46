name: CI

on:
  push:
    branches: [main]
  pull_request:
  # An advisory can appear with no change to the code.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  advisories:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: '"$(scripts/tools cargo-deny)" check advisories'

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: |
          docker build --tag sluice .
          docker run --rm sluice watch -config-dir /etc/sluice -validate
          docker run --rm --entrypoint tofu sluice version
