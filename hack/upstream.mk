# Karpenter core's own end-to-end suites. See docs/testing.md.

# An older line lacks some of them.
UPSTREAM_SUITES = $(notdir $(wildcard $(addprefix $(shell go list -m -f '{{.Dir}}' sigs.k8s.io/karpenter)/test/suites/,regression disruption)))
# Results are kept for each commit and line, so that a run resumes, and a later commit starts afresh.
UPSTREAM_RESULTS ?= .cache/upstream/$(VERSION)$(addprefix -,$(filter-out $(NEWEST_LINE),$(KARPENTER)))
CLUSTERS ?= 4

# These reach the recipe as variables, so that a quote in them is no trouble.
export FOCUS SKIP

.PHONY: test-upstream

test-upstream: kubernetes controllers ## Run Karpenter core's own suites, for about an hour; FOCUS narrows them, STOCK=1 tests the official controller
	go test -c -vet=off -ldflags='-s -w' -o $(BIN)/upstream/ $(UPSTREAM_SUITES:%=sigs.k8s.io/karpenter/test/suites/%)
	go build -ldflags '-s -w' -o $(BIN)/upstream/run ./hack/upstream
	$(BIN)/upstream/run -results '$(UPSTREAM_RESULTS)' -clusters $(CLUSTERS) -focus "$$FOCUS" -skip "$$SKIP" \
		$(if $(STOCK),-stock) $(if $(AGAIN),-again) $(UPSTREAM_SUITES:%=$(BIN)/upstream/%.test)
