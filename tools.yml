# What make test-all and make lint install, with micromamba.
channels: [conda-forge]
dependencies:
  - python=3.11
  - moto=5.1.22
  - flask
  - flask-cors
  - jsonpath-ng
  - nodejs=24
  - cfn-lint=1.47.1
  - actionlint=1.7.12
  - golangci-lint=2.12.2
  - mypy=2.3.0
  - docker-compose=5.5.1
