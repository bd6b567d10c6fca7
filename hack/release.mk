# The image, the chart and the CLI's archives. Included by the Makefile; docs/releasing.md describes the targets.

DIST ?= dist
# What differs between Karpenter's lines. The newest line's is in DIST itself.
LINE_DIST = $(DIST)$(if $(filter-out $(NEWEST_LINE),$(KARPENTER)),/$(KARPENTER))
ARCH ?= $(shell go env GOARCH)
IMAGE_PLATFORMS ?= linux_amd64 linux_arm64
CLI_PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64
RELEASE_URL ?= https://$(MODULE)/releases/download/$(VERSION)

# The release that the printed helm command upgrades.
HELM_RELEASE ?= karpenter
HELM_NAMESPACE ?= kube-system
HELM_CHART ?= oci://public.ecr.aws/karpenter/karpenter

# Nothing in an artifact depends on when or where it was built, only on the commit.
REVISION ?= $(shell git describe --always --dirty --abbrev=40 --exclude '*' 2>/dev/null || echo unknown)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
RELEASE_TOOL = run -ldflags '-s -w' ./hack/release --version '$(VERSION)' --revision '$(REVISION)' --time '$(SOURCE_DATE_EPOCH)'
RELEASE = go $(RELEASE_TOOL) $(1) --karpenter '$(PROVIDER_VERSION)' --out '$(LINE_DIST)'

.PHONY: image push need-repo chart release install always

# The stem is OS_ARCH. Go decides whether anything needs building.
PLATFORM_OF_STEM = GOOS=$(word 1,$(subst _, ,$*)) GOARCH=$(word 2,$(subst _, ,$*))

$(LINE_DIST)/bin/%/controller: always
	$(PLATFORM_OF_STEM) go build -ldflags '$(LDFLAGS)' -o '$@' ./cmd/controller

# There is one plugin, built on the newest line, whatever KARPENTER says.
$(DIST)/bin/%/kubectl-plumbline: always
	$(PLATFORM_OF_STEM) $(GO_NEWEST) build -ldflags '$(PLUGIN_LDFLAGS)' -o '$@' ./cmd/kubectl-plumbline

image: $(LINE_DIST)/bin/linux_$(ARCH)/controller ## Build dist/image.tar for this machine's architecture, with no Docker engine
	@$(call RELEASE,image) $^

need-repo:
	@test -n '$(REPO)' || { echo 'Name the repository to push to: make $(MAKECMDGOALS) REPO=registry.example.com/plumbline' >&2; exit 1; }

push: need-repo $(IMAGE_PLATFORMS:%=$(LINE_DIST)/bin/%/controller) ## Push an amd64 and arm64 image to REPO, and print the helm command that installs it
	@$(call RELEASE,push) --repo '$(REPO)' --helm-release '$(HELM_RELEASE)' --helm-namespace '$(HELM_NAMESPACE)' \
		--helm-chart '$(HELM_CHART)' $(filter-out need-repo,$^)

# The official chart links to its CRDs, and a Go module cannot hold links, so they are put back.
chart: ## Fill in charts/plumbline's dependency, the official chart, from the Go module cache
	@go mod download $(PROVIDER)
	@set -e; provider=$$(go list -m -f '{{.Dir}}' $(PROVIDER)); target=charts/plumbline/charts/karpenter; \
		rm -rf $$target; mkdir -p $$target/crds; \
		cp "$$provider"/pkg/apis/crds/*.yaml $$target/crds; \
		cp -R "$$provider"/charts/karpenter/* $$target; \
		chmod -R u+w $$target

release: $(CLI_PLATFORMS:%=$(DIST)/bin/%/kubectl-plumbline) ## Build the CLI for Linux, macOS and Windows into dist/, with checksums and a krew manifest
	@$(GO_NEWEST) $(RELEASE_TOOL) cli --out '$(DIST)' --url '$(RELEASE_URL)' $^

install: ## Build the CLI and put it on the PATH, or in BINDIR
	$(GO_NEWEST) build -ldflags '$(PLUGIN_LDFLAGS)' -o bin/ ./cmd/kubectl-plumbline
	@hack/install.sh bin/kubectl-plumbline '$(BINDIR)'
