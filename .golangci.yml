version: "2"
run:
  build-tags: [heavy]
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      locale: ""
    usetesting:
      os-setenv: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
