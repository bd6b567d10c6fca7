# Karpenter core's own end-to-end suites. See docs/testing.md.

UPSTREAM_SUITES := regression disruption
# Results are kept for each commit, so that a run resumes, and a later commit starts afresh.
UPSTREAM_RESULTS ?= .cache/upstream/$(VERSION)
CLUSTERS ?= 4

# These reach the recipe as variables, so that a quote in them is no trouble.
export FOCUS SKIP

.PHONY: test-upstream

test-upstream: kubernetes controllers ## Run Karpenter core's own suites, for about an hour; FOCUS narrows them, STOCK=1 tests the official controller
	go test -c -vet=off -ldflags='-s -w' -o bin/upstream/ $(UPSTREAM_SUITES:%=sigs.k8s.io/karpenter/test/suites/%)
	go build -ldflags '-s -w' -o bin/upstream/run ./hack/upstream
	bin/upstream/run -results '$(UPSTREAM_RESULTS)' -clusters $(CLUSTERS) -focus "$$FOCUS" -skip "$$SKIP" \
		$(if $(STOCK),-stock) $(if $(AGAIN),-again) $(UPSTREAM_SUITES:%=bin/upstream/%.test)
