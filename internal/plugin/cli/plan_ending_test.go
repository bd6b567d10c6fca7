package cli

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// databases has a large node in each zone, with one small pod on it.
func databases() (*fleettest.Fleet, *karpv1.NodePool, []*corev1.Pod) {
	f := fleettest.New(fleettest.Catalog())
	f.Class.Status.Conditions = []status.Condition{{Type: status.ConditionReady, Status: metav1.ConditionTrue}}
	pool := f.Pool("db")
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		fleettest.In(karpv1.CapacityTypeLabelKey, "on-demand"), fleettest.In(corev1.LabelInstanceTypeStable, "r6i.2xlarge")}
	return f, pool, lo.Map(fleettest.Zones, func(zone string, i int) *corev1.Pod {
		pod := f.Pod(f.Node(pool, fmt.Sprint("db-", i), "r6i.2xlarge", zone), fmt.Sprint("pg-", i), "cpu=1")
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "pg", Controller: new(true)}}
		pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone}
		return pod
	})
}

func TestPlanSaysWhatConsolidationDoesToTheBill(t *testing.T) {
	g := NewWithT(t)
	f, pool, _ := databases()
	smaller := pool.DeepCopy()
	smaller.Spec.Template.Spec.Requirements[1].Values = []string{"r6i.2xlarge", "r6i.large"}
	manifest := string(lo.Must(json.Marshal(snapshot.Content(smaller))))
	got := execute(t, f.Reader(), manifest, "plan", "--controller", "official", "-f", "-")
	g.Expect(got.Code).To(Equal(exitFindings), got.Stdout+got.Stderr)
	g.Expect(got.Stdout).To(And(HavePrefix("NodePool db: spec.template.spec.requirements[1] (node.kubernetes.io/instance-type) allows r6i.large\n"),
		ContainSubstring("\n  Replace  3 nodes, by consolidation (estimated): r6i.2xlarge -> r6i.large. Restarts shop/pg.\nNew      3 nodes in db: r6i.large on-demand.\n"),
		ContainSubstring("\nBill     $1,104 -> $276 a month (-75%), at Karpenter's built-in on-demand prices.\n")), got.Stdout)
	g.Expect(execute(t, f.Reader(), manifest, "plan", "--controller", "official", "-f", "-", "-o", "markdown").Stdout).To(And(
		HavePrefix("### Karpenter plan: this replaces 3 nodes\n\n**Bill:** \\$1,104 → \\$276 a month"), ContainSubstring("| 3 replaced by consolidation (estimated) | 0 |\n")))
}

func TestALostZoneExitsOneOnlyForAStrandedPod(t *testing.T) {
	g := NewWithT(t)
	f, _, pods := databases()
	got := execute(t, f.Reader(), "", "plan", "--controller", "official", "--lose-zone", "us-east-1a")
	g.Expect(got).To(And(HaveField("Code", exitFindings), HaveField("Stdout", MatchRegexp(
		`^Zone us-east-1a is lost\n  Delete   1 node .*\n  Stranded 1 pod of StatefulSet shop/pg, Pending\. .*us-east-1a is lost\.\n`))), got.Stdout)
	pods[0].Spec.NodeSelector = nil
	g.Expect(execute(t, f.Reader(), "", "plan", "--controller", "official", "--lose-zone", "us-east-1a").Code).To(Equal(exitClean))
}
