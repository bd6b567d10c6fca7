package check_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// run takes requirements separated by semicolons.
func run(t *testing.T, facts check.Facts, cases map[string]types.GomegaMatcher) {
	t.Helper()
	for requirements, want := range cases {
		t.Run(requirements, func(t *testing.T) {
			NewWithT(t).Expect(checkAndMend(t, pool(strings.Split(requirements, ";")...), facts)).To(want)
		})
	}
}

func TestZonesInACluster(t *testing.T) {
	run(t, inCluster(), map[string]types.GomegaMatcher{
		"@zone In us-east-1a us-east-1b; @id In use1-az4":        BeEmpty(),
		"@zone NotIn us-east-1f":                                 BeEmpty(),
		"@zone In us-east-1a us-east-1d; @zone NotIn us-east-1d": BeEmpty(),

		"@zone In us-east-1a us-east-1d":                       oneError(check.ZoneWithoutSubnet, "allows us-east-1d,", "EC2NodeClass main", "us-east-1a (use1-az4)"),
		"@zone In us-east-1d us-east-1e":                       oneError(check.ZoneWithoutSubnet, "us-east-1d, us-east-1e"),
		"@id In use1-az9":                                      oneError(check.ZoneWithoutSubnet, "use1-az9", "us-east-1c (use1-az2)"),
		"failure-domain.beta.kubernetes.io/zone In us-east-1d": oneError(check.ZoneWithoutSubnet, "us-east-1d"),

		"@zone In us-east-1a; @arch In amd64; @id In use1-az1": oneError(check.ZoneConflict, "requirements[0]", "requirements[2]", "us-east-1a (use1-az4)"),
		"@zone In us-east-1a; @id NotIn use1-az4":              oneError(check.ZoneConflict),
		"@zone In us-east-1a; @zone In us-east-1b":             oneError(check.ZoneConflict),

		"@id In us-east-1a":    oneError(check.ZoneValue, "a zone name and not a zone ID", "Write use1-az4"),
		"@id NotIn us-east-1a": oneError(check.ZoneValue, "Write use1-az4"),
		"@zone In use1-az1":    oneError(check.ZoneValue, "a zone ID and not a zone name", "Write us-east-1b"),
	})
}

func TestZonesWithNoCluster(t *testing.T) {
	run(t, inFile(), map[string]types.GomegaMatcher{
		"@zone In eu-west-1a us-gov-west-1b us-west-2-lax-1a us-east-1-wl1-bos-wlz-1 eusc-de-east-1a": BeEmpty(),
		"@id In euw1-az1 usgw1-az2 usw2-lax1-az1 use1-wl1-bos-wlz1 apne1-az4":                         BeEmpty(),
		"topology.kubernetes.io/region In eu-west-1; @capacity In reserved":                           BeEmpty(),

		"@id In eu-west-1a":                        oneError(check.ZoneValue, "or use the key topology.kubernetes.io/zone"),
		"@zone In us-east-1":                       oneError(check.ZoneValue, `"us-east-1"`, "not a zone name"),
		"@zone In us-east-1a; @zone In us-east-1b": oneError(check.NoInstanceType, "one list of values"),
	})
}

func TestZonesAreNotJudgedByTheStatusOfAnEarlierSpec(t *testing.T) {
	facts := inCluster()
	facts.Class.Generation++
	NewWithT(t).Expect(check.NodePool(ctx, pool("@zone In us-east-1d"), facts)).To(BeEmpty())
}

func TestRequirementsThatLeaveNoInstanceType(t *testing.T) {
	run(t, inCluster(), map[string]types.GomegaMatcher{
		"@category In c m r; @cpu Gt 8; @arch In arm64; team In a; @gpu DoesNotExist": BeEmpty(),

		"@cpu Gt 2; @arch In arm64; @capacity In spot; @maker In intel": And(
			oneError(check.NoInstanceType, "requirements[1] kubernetes.io/arch In [arm64]; requirements[3]"),
			Not(ContainElement(HaveField("Problem", ContainSubstring("spot"))))),
		// Dropping requirements from the end finds the first pair. The last one conflicts alone.
		"@arch In arm64; @maker In intel; @cpu In 7": oneError(check.NoInstanceType, "satisfies requirements[2]"),
		"@arch In x86_64":       oneError(check.NoInstanceType, `"amd64", "arm64"`),
		"@os In windows":        oneError(check.NoInstanceType, "of EC2NodeClass main", `"linux"`),
		"@family In a1":         oneError(check.NoInstanceType),
		"@capacity In reserved": oneError(check.NoInstanceType),
		"@type In m99.large":    oneError(check.NoInstanceType),
		"team In a; team In b":  oneError(check.NoInstanceType, "No node can satisfy"),
		"@cpu Gt 8; @cpu Lt 4":  oneError(check.NoInstanceType),
	})
	run(t, inFile(), map[string]types.GomegaMatcher{
		"@os In windows; node.kubernetes.io/windows-build In 10.0.17763": BeEmpty(),

		"@os In windows; @arch In arm64": oneError(check.NoInstanceType),
		"@type In m5.lrage":              oneError(check.NoInstanceType),
		"@type In m99.large":             ConsistOf(finding(check.Note, check.NoInstanceType, "catalogue has no m99.large")),
	})
}

func TestTemplateLabelsAreRequirementsToo(t *testing.T) {
	p := pool("@family In m5")
	p.Spec.Template.Labels = map[string]string{corev1.LabelArchStable: "arm64"}
	NewWithT(t).Expect(check.NodePool(ctx, p, inFile())).To(oneError(check.NoInstanceType, "label kubernetes.io/arch=arm64"))
}

func TestMinValues(t *testing.T) {
	g := NewWithT(t)
	p := pool("@family Exists", "@capacity In spot", "@type In m5.large c5.large")
	p.Spec.Template.Spec.Requirements[0].MinValues = new(3)
	facts := inCluster()
	g.Expect(check.NodePool(ctx, p, facts)).To(oneError(check.NoInstanceType, "No large enough set", "with minValues 3; requirements[2]"))
	facts.IgnoreMinValues = true
	g.Expect(check.NodePool(ctx, p, facts)).To(BeEmpty())
}

func TestKeysThatNearlyMatch(t *testing.T) {
	cases := map[string]types.GomegaMatcher{"instance-type Exists": ConsistOf(finding(check.Note, check.MisspelledKey, "node.kubernetes.io/instance-type"))}
	for given, meant := range map[string]string{
		"topology.kubernetes.io/zone-id":      "topology.k8s.aws/zone-id",
		"topology.k8s.aws/zoneID":             "topology.k8s.aws/zone-id",
		"topology.k8s.aws/zone":               "topology.kubernetes.io/zone",
		"topology.kuberentes.io/zone":         "topology.kubernetes.io/zone",
		"topology.kubernetes.io/zoen":         "topology.kubernetes.io/zone",
		"kubernetes.io/architecture":          "kubernetes.io/arch",
		"kubernetes.io/instance-type":         "node.kubernetes.io/instance-type",
		"karpenter.k8s.io/instance-family":    "karpenter.k8s.aws/instance-family",
		"eks.amazonaws.com/instance-category": "karpenter.k8s.aws/instance-category",
		"karpeter.sh/capacity_type":           "karpenter.sh/capacity-type",
	} {
		cases[given+" Exists"] = oneError(check.MisspelledKey, "Write "+meant+",")
	}
	for _, custom := range []string{
		"example.com/zone", "team", "capacity-spread", "kubernetes.io/role", "kubernetes.io/ssd", "node.kubernetes.io/lifecycle",
		"beta.kubernetes.io/arch", "eks.amazonaws.com/capacityType", "eks.amazonaws.com/nodegroup", "nodepool",
	} {
		cases[custom+" Exists"] = BeEmpty()
	}
	run(t, check.Facts{}, cases)
}

func TestWhatKeepsAPoolFromBecomingReady(t *testing.T) {
	run(t, inFile(), map[string]types.GomegaMatcher{
		"@capacity In ondemand":          oneError(check.Invalid, "requirements[0]", "ondemand"),
		"@cpu Gt":                        oneError(check.Invalid, "single positive integer"),
		"@zone In us-east-1a,us-east-1b": oneError(check.Invalid, "us-east-1a,us-east-1b"),
	})
	p := pool()
	p.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}}
	p.Spec.Template.Spec.StartupTaints = p.Spec.Template.Spec.Taints
	NewWithT(t).Expect(check.NodePool(ctx, p, check.Facts{})).To(oneError(check.Invalid, "startupTaints", "duplicate"))
}

func TestClassReference(t *testing.T) {
	g := NewWithT(t)
	p := pool("eks.amazonaws.com/instance-category In c")
	p.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
	g.Expect(check.NodePool(ctx, p, check.Facts{ClassMissing: true})).To(BeEmpty(), "EKS Auto Mode's pools are not ours")

	p = pool()
	g.Expect(check.NodePool(ctx, p, check.Facts{ClassMissing: true})).To(oneError(check.NodeClassRef, `"main", and there is no such`))
	p.Spec.Template.Spec.NodeClassRef.Group = "karpenter.sh"
	g.Expect(check.NodePool(ctx, p, check.Facts{ClassMissing: true})).To(oneError(check.NodeClassRef, "Write karpenter.k8s.aws."))
}

func TestLabelsAndTaintsInTheWrongPlace(t *testing.T) {
	g := NewWithT(t)
	p := pool()
	p.Labels = map[string]string{
		"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "nodes-1", "argocd.argoproj.io/instance": "nodes",
		"kustomize.toolkit.fluxcd.io/name": "nodes", "helm.toolkit.fluxcd.io/name": "nodes", "team": "a",
	}
	g.Expect(checkAndMend(t, p, check.Facts{})).To(ConsistOf(finding(check.Note, check.Misplaced, `has "team=a", which`)))
	p.Spec.Template.Labels = map[string]string{"team": "a"}
	g.Expect(check.NodePool(ctx, p, check.Facts{})).To(BeEmpty())

	p.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: `{"spec": {"taints": [{"key": "builds"}], "template": {"metadata": {"labels": {"taints": "x"}}}}}`}
	g.Expect(checkAndMend(t, p, check.Facts{})).To(oneError(check.Misplaced, "had spec.taints,", "Move it to spec.template.spec.taints."))
	p.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "builds", Effect: corev1.TaintEffectNoSchedule}}
	g.Expect(check.NodePool(ctx, p, check.Facts{})).To(BeEmpty(), "a patch has since put the taint in its place")

	g.Expect(check.Placement(map[string]any{"kind": "EC2NodeClass", "spec": map[string]any{
		"nodeLabels": map[string]any{"a": "b"}, "tags": map[string]any{"labels": "x"},
	}})).To(oneError(check.Misplaced, "spec.nodeLabels", "the NodePool's spec.template.metadata.labels"))
}

func TestALongMessageKeepsItsFix(t *testing.T) {
	message := check.Finding{Problem: strings.Repeat("\x1b", 400), Fix: "Do this."}.Message(500)
	NewWithT(t).Expect(message).To(And(HaveLen(500), HavePrefix(`\x1b`), HaveSuffix("... Do this.")))
}
