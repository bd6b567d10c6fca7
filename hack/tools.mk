# Programs that only some targets need. Each is installed into a folder of its own, by the target that needs it.

TOOLS := $(CURDIR)/.cache/tools
CONDA_actionlint := actionlint=1.7.12 shellcheck=0.11.0
CONDA_cosign := cosign=3.0.4
CONDA_pre-commit := pre-commit=4.7.0
CONDA_prometheus := prometheus=2.34.0

tool-%: always
	@hack/conda.sh '$(TOOLS)/$*' $(CONDA_$*)

# conda-forge has no govulncheck. It must be built by the Go whose code it reads.
GOVULNCHECK_VERSION := v1.11.0
GOVULNCHECK := $(TOOLS)/govulncheck/bin/govulncheck

$(GOVULNCHECK): Makefile hack/tools.mk
	GOBIN='$(@D)' $(GO_NEWEST) install golang.org/x/vuln/cmd/govulncheck@$(GOVULNCHECK_VERSION)
	@touch '$@'

VULN_DB ?= https://vuln.go.dev
VULN_PACKAGES ?= ./cmd/controller $(if $(filter $(NEWEST_LINE),$(KARPENTER)),./cmd/kubectl-plumbline)

# The tests under test/tools skip themselves without this variable, so `make test` needs none of these programs.
TOOL_TEST = PLUMBLINE_TEST_TOOLS='$(TOOLS)' $(GO_TEST)

.PHONY: vulncheck lint-workflows test-release test-monitoring picture upstream-patch

vulncheck: $(GOVULNCHECK) ## Fail if what is shipped calls code with a known vulnerability; VULN_DB names a mirror
	'$(GOVULNCHECK)' -db '$(VULN_DB)' $(VULN_PACKAGES)

lint-workflows: tool-actionlint ## Check the workflows with actionlint, and the scripts with shellcheck
	'$(TOOLS)/actionlint/bin/actionlint' -shellcheck '$(TOOLS)/actionlint/bin/shellcheck' .github/workflows/*.yaml examples/github/*.yaml
	'$(TOOLS)/actionlint/bin/shellcheck' hack/*.sh .ci/run

test-release: kubernetes tool-cosign tool-pre-commit $(GOVULNCHECK) ## Publish the last commit on loopback, and install it in every way
	go mod download
	$(TOOL_TEST) ./test/tools/release $(ARGS)

test-monitoring: kubernetes build chart tool-prometheus ## Run the dashboard's queries and the alerts in a real Prometheus
	$(TOOL_TEST) ./test/tools/monitoring $(ARGS)

picture: $(BIN)/sandbox ## Run the demo, and draw docs/demo.svg from what it prints
	@mkdir -p .cache
	$(BIN)/sandbox demo >.cache/demo.txt || { cat .cache/demo.txt; exit 1; }
	go run ./hack/picture .cache/demo.txt docs/demo.svg

upstream-patch: ## Move the line's module file to upstream's newest patch
	go get $(PROVIDER)@patch
	$(MAKE) lines
	@go list -m $(PROVIDER) sigs.k8s.io/karpenter
