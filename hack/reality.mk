# plan, and the fixes of why, against what the official controller then does. See docs/testing.md.

SEEDS ?= 1-30
FIX_SEEDS ?= 1-4
PARALLEL ?= 6

.PHONY: test-reality test-reality-plan test-reality-fixes

# Without a package argument, go test prints as it goes.
REALITY = cd test/reality && go test -vet=off -ldflags='-s -w' -count=1 -timeout 0 -sandboxes '$(PARALLEL)' $(if $(KEEP),-keep '$(abspath $(KEEP))')

test-reality: test-reality-plan $(if $(REPLAY),,test-reality-fixes) ## Both of the next two

test-reality-plan: $(if $(REPLAY),build,kubernetes controllers) ## Score plan on generated clusters, for half an hour; SEEDS narrows them, KEEP and REPLAY name a folder of records
	$(REALITY) -run TestTargets -seeds '$(SEEDS)' $(if $(REPLAY),-replay '$(abspath $(REPLAY))')

test-reality-fixes: kubernetes controllers ## Apply the fixes that why offers on generated clusters, and score them; FIX_SEEDS and FAULTS narrow them
	$(REALITY) -run TestFixes -fix-seeds '$(FIX_SEEDS)' -faults '$(FAULTS)'
