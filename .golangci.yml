version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, modernize, nilerr, noctx, nolintlint, unconvert, unparam, usestdlibvars]
  settings:
    modernize:
      disable: [stringsbuilder]
  exclusions:
    rules:
      - path: _test\.go
        linters: [bodyclose, usestdlibvars]
formatters:
  enable: [gofmt]
