version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    depguard:
      rules:
        product:
          files: ["!$test", "!**/e2e/**", "!**/bench/**"]
          deny:
            - pkg: k8s.io/autoscaler
              desc: upstream's code is the oracle in tests, not part of the product
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/plumb-vpa/plumb]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
