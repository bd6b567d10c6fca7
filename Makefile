# Every target builds with the same settings, so that all of them share one build cache.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
COMMON_GOFLAGS := -trimpath -buildvcs=false

# Karpenter's lines, oldest first. The newest is go.mod's. Each other has a module file and a build tag. See docs/lines.md.
LINES := $(patsubst go.%.mod,%,$(sort $(wildcard go.*.mod))) 1.15
NEWEST_LINE := $(lastword $(LINES))
KARPENTER ?= $(NEWEST_LINE)
export KARPENTER

ifneq ($(words $(KARPENTER)) $(filter $(LINES),$(KARPENTER)),1 $(KARPENTER))
$(error KARPENTER is "$(KARPENTER)": choose one of $(LINES))
else ifeq ($(KARPENTER),$(NEWEST_LINE))
MODFILE := go.mod
BIN := bin
export GOFLAGS := $(COMMON_GOFLAGS)
else
MODFILE := go.$(KARPENTER).mod
BIN := bin/$(KARPENTER)
export GOFLAGS := $(COMMON_GOFLAGS) '-modfile=$(CURDIR)/$(MODFILE)' -tags=karpenter$(subst .,_,$(KARPENTER))
endif

# There is one plugin, built on the newest line. Tools with a module of their own are built this way too.
GO_NEWEST := GOFLAGS='$(COMMON_GOFLAGS)' go

MODULE := github.com/plumbline/plumbline
PROVIDER := github.com/aws/karpenter-provider-aws
provider_version = $(shell awk '$$1 == "$(PROVIDER)" { sub(/^v/, "", $$2); print $$2 }' $(1))
PROVIDER_VERSION := $(call provider_version,$(MODFILE))
NEWEST_PROVIDER_VERSION := $(call provider_version,go.mod)
VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo dev)
UPSTREAM_VERSION := -X sigs.k8s.io/karpenter/pkg/operator.Version=$(PROVIDER_VERSION)
LDFLAGS := -s -w $(UPSTREAM_VERSION)+plumbline.$(VERSION) -X $(MODULE)/internal/version.Version=$(VERSION)
PLUGIN_LDFLAGS := $(subst =$(PROVIDER_VERSION)+,=$(NEWEST_PROVIDER_VERSION)+,$(LDFLAGS))

# The folder with etcd, kube-apiserver, kube-scheduler, kube-controller-manager, kubectl and helm.
KUBERNETES_BIN ?= $(CURDIR)/.cache/kubernetes/bin
export KUBERNETES_BIN

# The suites mostly wait, so several run at once even on two cores.
PACKAGES ?= ./...
GO_TEST := go test -vet=off -ldflags='-s -w' -count=1 -p 4 -timeout 40m

.PHONY: help build controllers kubernetes demo sandbox snapshot test test-lines test-stock test-race bench vet lint lines clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/controller and bin/kubectl-plumbline; with KARPENTER=1.14, the controller is in bin/1.14
	go build -ldflags '$(LDFLAGS)' -o $(BIN)/ ./cmd/controller
	$(GO_NEWEST) build -ldflags '$(PLUGIN_LDFLAGS)' -o bin/ ./cmd/kubectl-plumbline

controllers: build ## Also build the official controller, as bin/stock-controller
	go build -ldflags '-s -w $(UPSTREAM_VERSION)' -o $(BIN)/stock-controller $(PROVIDER)/cmd/controller

kubernetes: ## Install the Kubernetes binaries that the sandbox and the tests run
	@hack/kubernetes.sh '$(KUBERNETES_BIN)' '$(CURDIR)/.cache/kubernetes'

$(BIN)/sandbox: kubernetes $(if $(STOCK),controllers,build)
	go build -ldflags '-s -w' -o $@ ./cmd/sandbox

demo: $(BIN)/sandbox ## Show the features on a throwaway local cluster
	@$(BIN)/sandbox demo $(if $(STOCK),--stock)

sandbox: $(BIN)/sandbox ## Leave that cluster running until Ctrl-C; STOCK=1 runs the official controller, REGION moves it
	@$(BIN)/sandbox up $(if $(STOCK),--stock) $(if $(REGION),--region $(REGION))

snapshot: $(BIN)/sandbox ## Make examples/snapshot.json.gz from such a cluster
	@$(BIN)/sandbox snapshot

test: kubernetes controllers ## Run the unit tests and the end-to-end suites; PACKAGES narrows them
	$(GO_TEST) $(PACKAGES) $(ARGS)

test-lines: ## Run make test on every line of Karpenter, one after the other
	@set -e; for line in $(LINES); do $(MAKE) test KARPENTER=$$line; done

test-stock: kubernetes controllers ## Check that the official controller passes the parity specs and fails ours
	go run ./hack/stockcheck $(GO_TEST) $(if $(filter ./...,$(PACKAGES)),./test/suites/...,$(PACKAGES))

test-race: ## Run the concurrent packages under the race detector, which needs a C compiler
	CGO_ENABLED=1 $(GO_TEST) -race ./test/fastpath ./pkg/cloudprovider ./pkg/providers/... ./internal/controller/... ./internal/plugin/rehearsal

# Without a package argument, go test prints as it goes.
BENCHMARK = go test -vet=off -ldflags='-s -w' -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 0

bench: kubernetes controllers ## Measure against the official controller, for over ten hours; BENCH narrows by name
	cd pkg/providers/launchtemplate && $(BENCHMARK)
	cd internal/plugin/snapshotfile && $(BENCHMARK)
	cd test/benchmarks && $(BENCHMARK)

.cache/bin/golangci-lint: hack/lint/go.mod
	$(GO_NEWEST) -C hack/lint build -o '$(CURDIR)/$@' github.com/golangci/golangci-lint/v2/cmd/golangci-lint

vet: ## Type-check all code and tests on one line, with go vet
	go vet ./...

lint: vet .cache/bin/golangci-lint ## Run go vet and golangci-lint on all code
ifeq ($(KARPENTER),$(NEWEST_LINE))
	.cache/bin/golangci-lint run ./...
else
	@# golangci-lint fails on -modfile, so it gets a copy of the code in which the line's module file is go.mod.
	rm -rf .cache/lint && mkdir .cache/lint && cp -R .golangci.y*ml $(filter-out bin dist,$(patsubst %/,%,$(wildcard */))) .cache/lint
	cp $(MODFILE) .cache/lint/go.mod && cp $(MODFILE:.mod=.sum) .cache/lint/go.sum
	cd .cache/lint && GOFLAGS='$(COMMON_GOFLAGS) -tags=karpenter$(subst .,_,$(KARPENTER))' ../bin/golangci-lint run ./...
endif

lines: ## Bring the older lines' module files and recorded CRDs into step with go.mod
	GOFLAGS='$(COMMON_GOFLAGS)' hack/lines.sh $(filter-out $(NEWEST_LINE),$(LINES))

clean: ## Remove what was built or installed
	rm -rf bin dist .cache

-include $(sort $(wildcard hack/*.mk))
