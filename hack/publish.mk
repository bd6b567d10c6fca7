# Signing and publishing, as .github/workflows/release.yaml does it. See docs/releasing.md.

# The files of the GitHub release that come from the lines. Their names keep the lines apart.
ASSETS = $(DIST)/assets
SIGN = hack/sign.sh '$(TOOLS)/cosign/bin/cosign'
export COSIGN_KEY

.PHONY: need-chart-repo publish sign-release github-release

need-chart-repo:
	@case '$(CHART_REPO)' in oci://?*) ;; *) echo 'Name the folder to push the chart to: CHART_REPO=oci://registry.example.com/charts' >&2; exit 1;; esac

publish: need-repo need-chart-repo tool-cosign kubernetes push chart ## Push the image to REPO and the chart to CHART_REPO, and sign both
	@$(SIGN) registry '$(LINE_DIST)/pushed.txt'
	@set -e; archive=$$($(call RELEASE,chart) charts/plumbline); \
		hack/push-chart.sh '$(KUBERNETES_BIN)/helm' "$$archive" '$(CHART_REPO)' $(HELM_PUSH_FLAGS) >'$(LINE_DIST)/pushed-chart.txt'; \
		mkdir -p '$(ASSETS)'; \
		cp "$$archive" '$(LINE_DIST)'/sbom_'$(VERSION)-karpenter-$(PROVIDER_VERSION)'_*.cdx.json '$(ASSETS)'; \
		cp '$(LINE_DIST)/values.yaml' '$(ASSETS)/values-karpenter-$(KARPENTER).yaml'
	@$(SIGN) registry '$(LINE_DIST)/pushed-chart.txt'

sign-release: tool-cosign release ## Build the CLI's archives, and sign their checksums
	@$(SIGN) file '$(DIST)/checksums.txt'

github-release: sign-release ## Create the GitHub release of the tag VERSION, with the gh command
	gh release create '$(VERSION)' --verify-tag --generate-notes $(if $(findstring -,$(VERSION)),--prerelease) \
		$(CLI_PLATFORMS:%='$(DIST)/kubectl-plumbline_$(VERSION)_%.tar.gz') \
		'$(DIST)/checksums.txt' '$(DIST)/checksums.txt.sigstore.json' '$(DIST)/plumbline.yaml' '$(ASSETS)'/*
