package check_test

import (
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func TestValuesThatCanNeverMatch(t *testing.T) {
	facts := inCluster()
	facts.AllInstanceTypes, facts.Recorded = catalog.Anywhere(ctx, nil), true
	note := func(phrases ...string) types.GomegaMatcher { return oneNote(check.DeadValue, phrases...) }
	run(t, facts, map[string]types.GomegaMatcher{
		"@category In c m r; @arch In amd64 arm64; @capacity In reserved spot on-demand": BeEmpty(),
		"@family In m5 c5; @size In small large 48xlarge":                                BeEmpty(),
		"@family NotIn cc1 m99 t2; @size NotIn nano metal 99xlarge; @cpu NotIn 7":        BeEmpty(),
		"@category In c m r; @type In m5.large":                                          BeEmpty(),
		"team In a b; team NotIn b":                                                      BeEmpty(),

		"@type In m5.large m6g.large; @arch In amd64":     note("m6g.large is excluded by requirements[1]"),
		"@type In m5.large; @arch In amd64 arm64":         note("arm64 is excluded by requirements[0]"),
		"@family In m5 c5; @family NotIn c5":              note("c5 is excluded by requirements[1]"),
		"@size In large xlarge; @family In m5; @cpu Gt 2": note("large is excluded by"),
		"@category In t m; @cpu Gt 16":                    note("t is excluded by"),
		"@family In m5 a1":                                note("a1 is ruled out by", "EC2NodeClass main"),
		"@family In m5 m99":                               note("m99 is no instance family in the catalogue"),
		"@family In m5 c5.large":                          note("found only under node.kubernetes.io/instance-type"),
		"@type In m5.large c5.lrage":                      note("Write c5.large for c5.lrage."),
		"@arch In arm64 x86_64":                           note("Write amd64 for x86_64."),
		"@capacity In spot ondemand":                      note("Write on-demand for ondemand."),
		"@size NotIn nano mirco":                          note("exclude nothing", "though micro is"),
		"@family NotIn t":                                 note("found only under karpenter.k8s.aws/instance-category"),
		"@type NotIn t3":                                  note("found only under karpenter.k8s.aws/instance-family"),
	})
}

func TestALabelThatNarrowsItsPool(t *testing.T) {
	note := func(phrases ...string) types.GomegaMatcher { return oneNote(check.LabelNarrows, phrases...) }
	for _, c := range []struct {
		label, requirement string
		want               types.GomegaMatcher
	}{
		{"@capacity=spot", "@capacity In spot", BeEmpty()},
		{"@capacity=spot", "@capacity NotIn on-demand", BeEmpty()},
		{"@arch=amd64", "@category In c m", BeEmpty()},
		{"team=a", "team Exists", BeEmpty()},
		{"@capacity=on-demand", "@capacity In spot on-demand", note("cancels spot,", "no fallback")},
		{"beta.kubernetes.io/arch=arm64", "@arch In amd64 arm64", note("cancels amd64,")},
		{"@zone=us-east-1a", "@zone In us-east-1a us-east-1b", note("cancels us-east-1b,")},
		{"@zone=us-east-1a", "@id In use1-az1 use1-az2", note("every other zone")},
		{"@cpu=8", "@cpu Gt 4", note("every other value")},
		{"team=a", "team In a b", note("cancels b,")},
		{"@type=m5.large", "@family In m5 c5", oneNote(check.DeadValue, "c5 is excluded by label")},
	} {
		p := pool(c.requirement)
		key, value, _ := strings.Cut(c.label, "=")
		p.Spec.Template.Labels = map[string]string{lo.ValueOr(shortKeys, key, key): value}
		NewWithT(t).Expect(checkAndMend(t, p, inFile())).To(c.want, "%s beside %s", c.label, c.requirement)
	}
}

func TestAPoolWhoseClassHasNoImageForIt(t *testing.T) {
	facts := inCluster()
	facts.Class.Status.AMIs[0].Requirements = []corev1.NodeSelectorRequirement{{Key: awsv1.LabelInstanceGPUCount, Operator: corev1.NodeSelectorOpDoesNotExist}}
	run(t, facts, map[string]types.GomegaMatcher{
		"@category In m":   BeEmpty(),
		"@gpu In t4":       oneError(check.NoImage, "such as g4dn."),
		"@family In m5 g5": oneNote(check.DeadValue, "g5, which can never match"),
	})
	facts.Class = classOf("AL2023", "")
	facts.Class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Name: "amazon-eks-node-al2023-x86_64-standard-1.33-*"}}
	run(t, facts, map[string]types.GomegaMatcher{"@arch In amd64": BeEmpty(), "@arch In arm64": oneError(check.NoImage, "(arm64)")})
}

func TestLimits(t *testing.T) {
	for limits, want := range map[string]types.GomegaMatcher{
		`{cpu: 0, memory: 0, nodes: 3, nvidia.com/gpu: 1, hugepages-2Mi: 1Gi}`: BeEmpty(),
		`{memory: 1000}`: oneError(check.Limit, "counts bytes"),
		`{CPU: 10}`:      oneError(check.Limit, "Write cpu."),
		`{gpu: 1}`:       oneError(check.Limit, "Write nvidia.com/gpu."),
		`{weight: 1}`:    oneError(check.Limit, "indentation"),
	} {
		p := pool()
		lo.Must0(yaml.Unmarshal([]byte(limits), &p.Spec.Limits))
		NewWithT(t).Expect(check.NodePool(ctx, p, check.Facts{})).To(want, limits)
	}
}
