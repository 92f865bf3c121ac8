version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, lll, modernize, nilerr, noctx, nolintlint, unconvert, unparam, usestdlibvars]
  settings:
    modernize:
      disable: [stringsbuilder]
  exclusions:
    rules:
      - path: _test\.go
        linters: [bodyclose, usestdlibvars]
      # A struct tag cannot be split.
      - source: '`(json|query|header|path):"'
        linters: [lll]
      # CDK's assertions still return the type that it has deprecated.
      - path: stack_test\.go
        text: "SA1019: finding"
formatters:
  enable: [gofmt, golines]
  settings:
    golines: {max-len: 120, tab-len: 1, reformat-tags: false, chain-split-dots: false}
