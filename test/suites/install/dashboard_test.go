package install_test

import (
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	. "github.com/plumbline/plumbline/test/environment/suite"
)

// `make test-monitoring` runs its queries.
var _ = Describe("Our chart's dashboard", Parity, func() {
	It("is put where Grafana's sidecar looks, with its own braces intact", func() {
		output(makeCommand("chart"))
		configMap := render(ourChart(), ourValues("dashboard.enabled=true", "dashboard.namespace=grafana", "dashboard.annotations.folder=nodes")...)["ConfigMap/karpenter-dashboard"]
		Expect(configMap.GetNamespace()).To(Equal("grafana"))
		Expect(configMap.GetLabels()).To(HaveKeyWithValue("grafana_dashboard", "1"))
		Expect(configMap.GetAnnotations()).To(HaveKeyWithValue("folder", "nodes"))
		Expect(configMap.Object["data"]).To(HaveKeyWithValue("plumbline.json", MatchJSON(lo.Must(os.ReadFile(filepath.Join(ourChart(), "dashboard.json"))))))
	})
})
