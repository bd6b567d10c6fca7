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
        # Imports run down this list. Each rule names a layer, and the files that may not import it.
        cmd:
          files: ["**/pkg/**", "**/internal/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/cmd, desc: nothing imports a command}]
        wiring:
          files: ["**/pkg/**", "**/cmd/kubectl-plumbline/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/pkg/operator, desc: only the controller's command imports it}]
        pkg:
          files: ["**/internal/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/pkg, desc: internal/ is below pkg/}]
        controller:
          files: ["**/internal/**", "**/cmd/kubectl-plumbline/**", "!**/internal/controller/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/controller, desc: only the image runs it}]
        plugin:
          files: ["**/pkg/**", "**/internal/**", "**/cmd/controller/**", "!**/internal/plugin/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/plugin, desc: only the plugin runs it}]
        diagnose:
          files: ["**/internal/{nodetemplate,scheduling,cluster,upstream,apis,zones,text,settings,version}/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/diagnose, desc: it is in a higher layer}]
        nodetemplate:
          files: ["**/internal/{scheduling,cluster,upstream,apis,zones,text,settings,version}/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/nodetemplate, desc: it is in a higher layer}]
        scheduling:
          files: ["**/internal/{cluster,upstream,apis,zones,text,settings,version}/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/scheduling, desc: it is in a higher layer}]
        cluster:
          files: ["**/internal/{upstream,apis,zones,text,settings,version}/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/cluster, desc: it is in a higher layer}]
        upstream:
          files: ["**/internal/{apis,zones,text,settings,version}/**", "!$test"]
          deny: [{pkg: github.com/plumbline/plumbline/internal/upstream, desc: it is in a higher layer}]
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
