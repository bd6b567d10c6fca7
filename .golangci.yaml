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
        # Imports run one way: cmd, then operator and cli, then controllers and decorators, then engines, then foundations.
        below-the-wiring:
          files: ["**/pkg/**", "**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/plumbline/plumbline/cmd, desc: only cmd imports it}
            - {pkg: github.com/plumbline/plumbline/pkg/operator, desc: only cmd imports it}
            - {pkg: github.com/plumbline/plumbline/internal/plugin/cli, desc: only cmd imports it}
        below-the-controllers:
          files: ["**/pkg/**", "**/internal/**", "!**/pkg/operator/**", "!**/internal/controller/**", "!$test"]
          deny:
            - {pkg: github.com/plumbline/plumbline/internal/controller, desc: only pkg/operator imports a controller}
        engines:
          files: ["**/pkg/**", "**/internal/**", "!**/pkg/operator/**", "!**/internal/controller/**", "!**/pkg/cloudprovider/**", "!**/pkg/providers/**", "!$test"]
          deny:
            - {pkg: github.com/plumbline/plumbline/pkg/cloudprovider, desc: an engine never imports a decorator}
            - {pkg: github.com/plumbline/plumbline/pkg/providers, desc: an engine never imports a decorator}
        foundations:
          files: ["**/internal/apis/**", "**/internal/zones/**", "**/internal/cluster/snapshot/**", "**/internal/text/**", "**/internal/version/**", "**/internal/settings/**", "**/internal/cluster/instancetypes/catalog/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/plumbline/plumbline, desc: a foundation imports only other foundations}
          allow:
            - github.com/plumbline/plumbline/internal/apis
            - github.com/plumbline/plumbline/internal/zones
            - github.com/plumbline/plumbline/internal/cluster/snapshot
            - github.com/plumbline/plumbline/internal/text
            - github.com/plumbline/plumbline/internal/version
            - github.com/plumbline/plumbline/internal/settings
            - github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog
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
