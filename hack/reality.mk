# plan against what the official controller then does. See docs/testing.md.

SEEDS ?= 1-30
PARALLEL ?= 6

.PHONY: test-reality

# Without a package argument, go test prints as it goes.
test-reality: $(if $(REPLAY),build,kubernetes controllers) ## Score plan on generated clusters, for half an hour; SEEDS narrows them, KEEP and REPLAY name a folder of records
	cd test/reality && go test -vet=off -ldflags='-s -w' -count=1 -timeout 0 -run TestTargets -seeds '$(SEEDS)' -sandboxes '$(PARALLEL)' \
		$(if $(KEEP),-keep '$(abspath $(KEEP))') $(if $(REPLAY),-replay '$(abspath $(REPLAY))')
