# Every target builds with the same settings, so that all of them share one build cache.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

MODULE := github.com/plumbline/plumbline
PROVIDER := github.com/aws/karpenter-provider-aws
PROVIDER_VERSION := $(shell awk '$$1 == "$(PROVIDER)" { sub(/^v/, "", $$2); print $$2 }' go.mod)
VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo dev)
UPSTREAM_VERSION := -X sigs.k8s.io/karpenter/pkg/operator.Version=$(PROVIDER_VERSION)
LDFLAGS := -s -w $(UPSTREAM_VERSION)+plumbline.$(VERSION) -X $(MODULE)/internal/version.Version=$(VERSION)

# The folder with etcd, kube-apiserver, kube-scheduler, kube-controller-manager, kubectl and helm.
KUBERNETES_BIN ?= $(CURDIR)/.cache/kubernetes/bin
export KUBERNETES_BIN

# The suites mostly wait, so several run at once even on two cores.
PACKAGES ?= ./...
GO_TEST := go test -vet=off -ldflags='-s -w' -count=1 -p 3 -timeout 40m

.PHONY: help build controllers kubernetes demo sandbox test test-stock test-race bench lint clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/controller and bin/kubectl-plumbline
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/controller ./cmd/kubectl-plumbline

controllers: build ## Also build the official controller, as bin/stock-controller
	go build -ldflags '-s -w $(UPSTREAM_VERSION)' -o bin/stock-controller $(PROVIDER)/cmd/controller

kubernetes: ## Install the Kubernetes binaries that the sandbox and the tests run
	@hack/kubernetes.sh '$(KUBERNETES_BIN)' '$(CURDIR)/.cache/kubernetes'

bin/sandbox: kubernetes $(if $(STOCK),controllers,build)
	go build -ldflags '-s -w' -o $@ ./cmd/sandbox

demo: bin/sandbox ## Show the features on a throwaway local cluster
	@bin/sandbox demo $(if $(STOCK),--stock)

sandbox: bin/sandbox ## Leave that cluster running until Ctrl-C; STOCK=1 runs the official controller
	@bin/sandbox up $(if $(STOCK),--stock)

test: kubernetes controllers ## Run the unit tests and the end-to-end suites; PACKAGES narrows them
	$(GO_TEST) $(PACKAGES) $(ARGS)

test-stock: kubernetes controllers ## Check that the official controller passes the parity specs and fails ours
	go run ./hack/stockcheck $(GO_TEST) $(if $(filter ./...,$(PACKAGES)),./test/suites/...,$(PACKAGES))

test-race: ## Run the concurrent packages under the race detector, which needs a C compiler
	CGO_ENABLED=1 $(GO_TEST) -race ./test/fastpath ./pkg/cloudprovider ./pkg/providers/... ./internal/controllers/...

# Without a package argument, go test prints as it goes.
BENCHMARK = go test -vet=off -ldflags='-s -w' -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 4h

bench: kubernetes controllers ## Measure against the official controller, for over an hour; BENCH narrows by name
	cd pkg/providers/launchtemplate && $(BENCHMARK)
	cd test/benchmarks && $(BENCHMARK)

.cache/bin/golangci-lint: hack/lint/go.mod
	go -C hack/lint build -o '$(CURDIR)/$@' github.com/golangci/golangci-lint/v2/cmd/golangci-lint

.cache/bin/apidiff: hack/lint/go.mod hack/lint/apiexport/main.go
	go -C hack/lint build -o '$(CURDIR)/$(@D)/' golang.org/x/exp/cmd/apidiff ./apiexport

lint: .cache/bin/golangci-lint .cache/bin/apidiff ## Run go vet and golangci-lint on all code, and compare pkg/ with the releases
	go vet ./...
	.cache/bin/golangci-lint run ./...
	cd hack/lint && go vet ./... && ../../.cache/bin/golangci-lint run ./...
	hack/apicheck.sh .cache/bin

clean: ## Remove what was built or installed
	rm -rf bin dist .cache

-include hack/release.mk hack/upstream.mk
