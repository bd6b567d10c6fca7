package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// pricesFile has the given types on demand in the zones, and only those available whose names end in a plus.
func pricesFile(t *testing.T, zones []string, types ...string) string {
	var out strings.Builder
	for _, offering := range lo.CrossJoin2(zones, types) {
		labels := fmt.Sprintf(`{capacity_type="on-demand",instance_type=%q,zone=%q}`, strings.TrimSuffix(offering.B, "+"), offering.A)
		// A larger size has a longer name, and costs more.
		fmt.Fprintf(&out, "karpenter_cloudprovider_instance_type_offering_available%s %d\nkarpenter_cloudprovider_instance_type_offering_price_estimate%[1]s %[3]g\n",
			labels, strings.Count(offering.B, "+"), float64(len(offering.B))/100)
	}
	path := filepath.Join(t.TempDir(), "metrics.txt")
	lo.Must0(os.WriteFile(path, []byte(out.String()), 0o600))
	return path
}

func TestOnlyWhatCouldHaveLaunchedCountsAsRefused(t *testing.T) {
	// AL2023 does not run on a1.
	for instanceType, cause := range map[string]string{"m5.large": "Capacity", "a1.large": "NoOffering"} {
		cluster := newTwoPools()
		cluster.Class.Status.AMIs[0].Requirements = nil
		cluster.other.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{fleettest.In(karpv1.CapacityTypeLabelKey, "on-demand"), fleettest.In(corev1.LabelInstanceTypeStable, instanceType)}
		cluster.pending.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "other", corev1.LabelInstanceTypeStable: instanceType}
		got := execute(t, cluster.reader(), "", "why", "-A", "--prices", pricesFile(t, fleettest.Zones, "m5.large", "a1.large"))
		NewWithT(t).Expect(got.Stdout).To(ContainSubstring("stuck ("+cause+")"), got.Stderr)
	}
}

func TestAZoneWithNothingAvailableIsNoShortage(t *testing.T) {
	cluster := newTwoPools()
	cluster.Class.Status.AMIs[0].Requirements = nil
	cluster.other.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{fleettest.In(karpv1.CapacityTypeLabelKey, "on-demand"), fleettest.In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge")}
	cluster.pending.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "other", corev1.LabelInstanceTypeStable: "m5.large"}
	cluster.Pod(cluster.Node(cluster.other, "roomy", "m5.xlarge", fleettest.Zones[0]), "small", "cpu=1")
	closed, short := pricesFile(t, fleettest.Zones, "m5.large", "m5.xlarge"), pricesFile(t, fleettest.Zones, "m5.large", "m5.xlarge+")
	for _, target := range []string{"-A", "node/roomy"} {
		g, blamesEC2 := NewWithT(t), MatchRegexp(`shortage at EC2|EC2 recently refused`)
		g.Expect(execute(t, cluster.reader(), "", "why", target, "-o", "json", "--prices", short).Stdout).To(And(blamesEC2, Not(ContainSubstring("zonal shift"))))
		g.Expect(execute(t, cluster.reader(), "", "why", target, "-o", "json", "--prices", closed).Stdout).To(And(Not(blamesEC2), ContainSubstring("zonal shift")))
	}
}

func TestPricesOfAnotherRegionAreRefused(t *testing.T) {
	got := execute(t, newTwoPools().reader(), "", "why", "nodes", "--prices", pricesFile(t, []string{"eu-west-1a"}, "m5.large"))
	NewWithT(t).Expect(got).To(And(HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring("they are for eu-west-1, and this cluster is in us-east-1"))))
}
