package install_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/settings"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var (
	digest = "sha256:" + strings.Repeat("a", 64)
	image  = "example.com/plumbline:v1-karpenter-1.0.0@" + digest
)

func ourChart() string { return filepath.Join(Env().Paths.Root, "charts", "plumbline") }

// ourValues are the required values, and then those given.
func ourValues(values ...string) []string {
	return []string{"--set", strings.Join(append([]string{
		"karpenter.settings.clusterName=prod", "karpenter.controller.image.repository=example.com/plumbline",
		"karpenter.controller.image.tag=v1-karpenter-1.0.0", "karpenter.controller.image.digest=" + digest,
	}, values...), ",")}
}

// installIn installs a chart under a name of its own, since the environment already holds the official chart's RBAC.
// It returns the release's Deployment, whose pods stay pending.
func installIn(namespace, chart string, args ...string) *appsv1.Deployment {
	GinkgoHelper()
	helm(append([]string{"install", namespace, chart, "--namespace", namespace, "--create-namespace"}, args...)...)
	DeferCleanup(func() { helm("uninstall", namespace, "--namespace", namespace) })
	return Get(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: namespace + "-karpenter"}})
}

var _ = Describe("The official chart", Parity, func() {
	It("differs only in its image with our values file", func() {
		values := filepath.Join(GinkgoT().TempDir(), "values.yaml")
		template := string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Root, "charts", "official-values.yaml"))))
		filled := strings.NewReplacer("${REPO}", "example.com/plumbline", "${TAG}", "v1-karpenter-1.0.0", "${DIGEST}", digest).Replace(template)
		Expect(os.WriteFile(values, []byte(filled), 0o600)).To(Succeed())

		official := render(officialChart(), "--set", "settings.clusterName=prod")
		ours := render(officialChart(), "--set", "settings.clusterName=prod", "--values", values)
		want := takeDeployment(official)
		want.Spec.Template.Spec.Containers[0].Image = image
		Expect(takeDeployment(ours)).To(BeComparableTo(want))
		Expect(ours).To(BeComparableTo(official))
	})
})

var _ = Describe("Our chart", Parity, func() {
	BeforeEach(func() { output(makeCommand("chart")) })

	It("passes helm lint", func() {
		Expect(helm(append([]string{"lint", "--strict", ourChart()}, ourValues("alerts.enabled=true")...)...)).To(ContainSubstring("0 chart(s) failed"))
	})

	It("renders what the official chart does, but for the image and our settings", func() {
		official := render(officialChart(), "--set", "settings.clusterName=prod,controller.env[0].name=OWN,controller.env[0].value=kept")
		ours := render(ourChart(), ourValues("karpenter.controller.env[0].name=OWN,karpenter.controller.env[0].value=kept",
			"karpenter.plumbline.featureGates.fastPath=false,karpenter.plumbline.featureGates.disruptionReports=true",
			"karpenter.plumbline.featureGates.packing=false,karpenter.plumbline.featureGates.rollouts=true",
			"karpenter.plumbline.featureGates.consolidationFastPath=true", "karpenter.plumbline.launchTemplateBudget=0")...)

		const gates = "ConsolidationFastPath=true,DisruptionReports=true,Explain=true,FastPath=false,Packing=false,Rollouts=true,TemplateSync=true,ZoneIDAtBoot=true,ZoneIDTopology=true"
		Expect(regexp.MustCompile(`[A-Z]\w+`).FindAllString(gates, -1)).To(Equal(settings.GateNames()))
		want := takeDeployment(official)
		container := &want.Spec.Template.Spec.Containers[0]
		container.Image = image
		container.Env = append(container.Env,
			corev1.EnvVar{Name: "PLUMBLINE_FEATURE_GATES", Value: gates}, corev1.EnvVar{Name: "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET", Value: "0"})
		Expect(takeDeployment(ours)).To(BeComparableTo(want))
		Expect(ours).To(BeComparableTo(official))
	})

	It("refuses values that it would otherwise ignore", func(ctx context.Context) {
		for value, want := range map[string]string{
			"karpenter.plumbline.featureGates.explian=false":           "explian",
			"karpenter.plumbline.featureGates.explain=off":             "boolean",
			"settings.clusterName=prod":                                "settings",
			"karpenter.controller.image.repository=":                   "Set karpenter.controller.image.repository",
			"karpenter.controller.env[0].name=PLUMBLINE_FEATURE_GATES": "use karpenter.plumbline instead",
		} {
			Expect(Env().Helm(ctx, append([]string{"template", ourChart()}, ourValues(value)...)...)).Error().To(MatchError(ContainSubstring(want)))
		}
	})

	It("adds the alerts that are asked for", func() {
		rule := render(ourChart(), ourValues("alerts.enabled=true", "alerts.podsStuck.for=1h", "alerts.nodesDiverged.enabled=false", "alerts.labels.release=mon")...)["PrometheusRule/karpenter-alerts"]
		Expect(rule.GetLabels()).To(HaveKeyWithValue("release", "mon"))
		Expect(rule.Object["spec"]).To(HaveKeyWithValue("groups", ConsistOf(HaveKeyWithValue("rules", ConsistOf(
			And(HaveKeyWithValue("alert", "PlumblinePodsStuck"), HaveKeyWithValue("for", "1h"), HaveKeyWithValue("annotations", HaveKeyWithValue("summary", ContainSubstring("{{ $labels.cause }}")))),
			HaveKeyWithValue("alert", "PlumblineConfigurationProblem"),
			HaveKeyWithValue("alert", "PlumblineLaunchLoop"),
			HaveKeyWithValue("alert", "PlumblineDriftBlocked"),
			HaveKeyWithValue("alert", "PlumblineDrainStuck"),
			HaveKeyWithValue("alert", "PlumblineRolloutHalted"),
			HaveKeyWithValue("alert", "PlumblineNodesBornWithoutZoneID"))))))
	})

	It("installs, and brings Karpenter's CRDs", func() {
		Expect(installIn("fresh", ourChart(), ourValues()...).Spec.Template.Spec.Containers[0].Image).To(Equal(image))
		Expect(lo.Keys(render(ourChart(), append(ourValues(), "--include-crds")...))).To(ContainElements(
			"CustomResourceDefinition/nodepools.karpenter.sh", "CustomResourceDefinition/nodeclaims.karpenter.sh",
			"CustomResourceDefinition/ec2nodeclasses.karpenter.k8s.aws"))
	})
})
