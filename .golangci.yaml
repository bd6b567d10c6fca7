version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, ginkgolinter, gocyclo, misspell, nolintlint, unconvert]
  settings:
    depguard:
      rules:
        product:
          files: ["**/pkg/**", "**/internal/**", "**/cmd/controller/**", "**/cmd/kubectl-plumbline/**", "!$test"]
          deny:
            - pkg: github.com/plumbline/plumbline/test
              desc: the product never imports the test environment
    gocyclo:
      min-complexity: 18
    misspell:
      # The tests make these slips on purpose.
      ignore-rules: [defualt, privte, verison]
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/ginkgo/v2
        - github.com/onsi/gomega
        - github.com/plumbline/plumbline/test/environment
        - github.com/plumbline/plumbline/test/environment/suite
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/plumbline/plumbline]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
