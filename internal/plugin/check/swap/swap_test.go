package swap_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/version"
)

// cluster has one node, in zone a.
type cluster struct {
	nodetemplate.Subject
	class      *awsv1.EC2NodeClass
	controller running.Controller
	others     []client.Object
}

func newCluster(plumbline bool) *cluster {
	c := &cluster{class: templatetest.Class(awsv1.AMIFamilyCustom, ""), controller: running.Controller{Plumbline: plumbline, Karpenter: version.Get().Provider}}
	c.class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"cluster": "prod"}}}
	c.class.Status = awsv1.EC2NodeClassStatus{AMIs: []awsv1.AMI{{ID: "ami-1"}}, SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-1"}},
		Subnets: []awsv1.Subnet{{ID: "subnet-a", Zone: "us-east-1a", ZoneID: "use1-az4"}, {ID: "subnet-b", Zone: "us-east-1b", ZoneID: "use1-az1"}}}
	c.Pool = templatetest.Pool(apis.Report)
	c.Claim, c.Node = templatetest.Launch(c.Pool)
	c.Claim.Labels[corev1.LabelTopologyZone], c.Node.Labels[corev1.LabelTopologyZone], c.Claim.Status.ImageID = "us-east-1a", "us-east-1a", "ami-1"
	return c
}

func (c *cluster) keepTo(ids string) {
	c.class.Annotations = map[string]string{apis.ZoneIDsAnnotation: ids}
}

func TestASwapCoversWhatOnlyOneControllerReads(t *testing.T) {
	const toPlumbline, toOfficial = false, true
	reason := func(words string) types.GomegaMatcher {
		return And(HaveField("Verdict", swap.Unsafe), HaveField("Reasons", ConsistOf(ContainSubstring(words))))
	}
	note := func(words ...any) types.GomegaMatcher {
		return And(HaveField("Verdict", swap.Safe), HaveField("Notes", ConsistOf(lo.Map(words, func(w any, _ int) any { return ContainSubstring("%s", w) })...)))
	}
	rolling := func(fields string) func(*cluster) {
		return func(c *cluster) {
			c.Pool.Annotations[apis.RolloutAnnotation], c.Pool.Annotations[apis.RolloutRecordAnnotation] = string(apis.ByZone), `{"version":1`+fields+"}"
			c.Claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, "InstanceTypeNotFound", "")
		}
	}
	standIns := func(c *cluster) {
		c.class.Spec.UserData = new(apis.ZoneIDStandIn + " " + apis.LabelsStandIn + " " + apis.TaintsStandIn)
	}
	for name, c := range map[string]struct {
		plumbline bool
		change    func(*cluster)
		want      types.GomegaMatcher
	}{
		"zone IDs that leave the node out": {toPlumbline, func(c *cluster) { c.keepTo("use1-az1") },
			And(reason("would replace 1 node in main. EC2NodeClass main: plumbline/zone-ids leaves out use1-az4 (us-east-1a)."), HaveField("Nodes", HaveLen(1)))},
		"that take it in":    {toPlumbline, func(c *cluster) { c.keepTo("use1-az4") }, note("would take effect")},
		"that are not valid": {toPlumbline, func(c *cluster) { c.keepTo("use1-az9") }, note("would be rejected")},
		"with the gate off": {toPlumbline, func(c *cluster) {
			c.keepTo("use1-az1")
			c.controller.Variables = map[string]string{settings.GatesVariable: "ZoneIDTopology=false"}
		}, note()},
		"zones that would come back": {toOfficial, func(c *cluster) { c.keepTo("use1-az4,use1-az1") }, reason("could launch in the zones that it leaves out")},
		"but for the pool's requirements": {toOfficial, func(c *cluster) {
			c.keepTo("use1-az4,use1-az1")
			c.Pool.Spec.Template.Spec.Requirements[0] = karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelTopologyZoneID, Operator: corev1.NodeSelectorOpIn, Values: []string{"use1-az4"}}
		}, note()},
		"a repair that would begin": {toPlumbline, func(c *cluster) {
			c.Pool.Annotations[apis.TemplateSyncAnnotation] = string(apis.Repair)
			delete(c.Node.Labels, "team")
		}, reason("would edit 1 node in main. NodePool main: Plumbline puts back the label team=a.")},
		"a mode that would end": {toOfficial, func(c *cluster) { c.Pool.Annotations[apis.TemplateSyncAnnotation] = string(apis.InPlace) }, note("ignores plumbline/template-sync: InPlace")},
		"an edit that has not begun": {toOfficial, func(c *cluster) {
			c.Pool.Annotations[apis.TemplateSyncAnnotation], c.Pool.Spec.Template.Labels["team"] = string(apis.InPlace), "b"
			templatetest.Rehash(c.Pool)
		}, reason("has yet to reach 1 node, which the official controller would replace")},
		"one that has reached only the claim": {toOfficial, func(c *cluster) {
			c.Pool.Annotations[apis.TemplateSyncAnnotation], c.Pool.Spec.Template.Labels["team"] = string(apis.InPlace), "b"
			c.Claim = nodetemplate.Stamp(c.Claim, nodetemplate.Assess(c.Subject))
		}, reason("would leave without it")},
		"a halted roll":              {toOfficial, rolling(`,"halt":{"cause":"PodsNotReady","evidence":"It crashes."}`), reason("would go on to replace 1 node. It crashes.")},
		"a roll that waits for pods": {toOfficial, rolling(`,"workloads":[{"kind":"Job","namespace":"shop","name":"db","state":"Slow"}]`), reason("waits for the moved pods of Job shop/db")},
		"one whose launches fail":    {toOfficial, rolling(`,"proven":true,"failures":1`), reason("gave up 1 replacement")},
		"one whose pool is not Ready": {toOfficial, func(c *cluster) {
			rolling("")(c)
			c.Pool.StatusConditions().SetFalse(karpv1.ConditionTypeNodeClassReady, "Invalid", "no such role")
		}, reason("The pool is not Ready: no such role.")},
		"a halted roll with a budget of no nodes": {toOfficial, func(c *cluster) {
			rolling(`,"halt":{"cause":"PodsNotReady","evidence":"It crashes."}`)(c)
			c.Pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "100%"}, {Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}}}
		}, note("A budget keeps the pool's 1 drifted node")},
		"one whose budget opens again": {toOfficial, func(c *cluster) {
			rolling(`,"halt":{"cause":"PodsNotReady","evidence":"It crashes."}`)(c)
			c.Pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Schedule: new("@daily"), Duration: &metav1.Duration{Duration: 23 * time.Hour}}}
		}, reason("would go on to replace 1 node")},
		"a halt that was just overruled": {toOfficial, func(c *cluster) {
			rolling("")(c)
			fresh, pod := c.Claim.DeepCopy(), &corev1.Pod{Spec: corev1.PodSpec{NodeName: "fresh"}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
			fresh.Name, fresh.Status, pod.Namespace, pod.Name = "fresh", karpv1.NodeClaimStatus{NodeName: "fresh"}, "shop", "web-1"
			c.others = []client.Object{fresh, pod}
		}, reason("pod shop/web-1 runs on node fresh, but is not Ready")},
		"a roll that moves": {toOfficial, func(c *cluster) {
			rolling("")(c)
			c.Node.Spec.Taints = append(c.Node.Spec.Taints, apis.DriftedTaint)
		}, note("1 drifted node, which would go in all zones at once. Its annotation plumbline/rollout-record stays", "plumbline/drifted:PreferNoSchedule is on 1 node")},
		"a halt that was left": {toPlumbline, rolling(`,"halt":{"cause":"PodsNotReady"}`), note("still halted")},
		"a halt of nodes that are only old": {toOfficial, func(c *cluster) {
			rolling(`,"halt":{"cause":"PodsNotReady"}`)(c)
			c.Pool.Annotations[apis.MaxAgeAnnotation], c.Claim.CreationTimestamp.Time = "24h", time.Now().Add(-25*time.Hour)
			c.Claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, apis.MaxAgeDrifted, "")
		}, note("ignores plumbline/rollout", "cease to be drifted")},
		"an age that a node is over": {toPlumbline, func(c *cluster) {
			c.Pool.Annotations[apis.MaxAgeAnnotation], c.Claim.CreationTimestamp.Time = "24h", time.Now().Add(-25*time.Hour)
		}, reason("would replace 1 node in main. NodePool main: The node is older than 24h")},
		"packing that would end":             {toOfficial, func(c *cluster) { c.Pool.Annotations[apis.PackingAnnotation] = apis.Cheapest }, note("replaces no node for that")},
		"packing that would begin":           {toPlumbline, func(c *cluster) { c.Pool.Annotations[apis.PackingAnnotation] = apis.Cheapest }, note("replaced by cheaper ones")},
		"a node that has drifted under both": {toOfficial, func(c *cluster) { c.Pool.Spec.Template.Labels["team"] = "b" }, note()},
		"stand-ins that would stay":          {toOfficial, standIns, note("not replace "+apis.ZoneIDStandIn, "not replace "+apis.LabelsStandIn, "not replace "+apis.TaintsStandIn)},
		"or be replaced":                     {toPlumbline, standIns, note(apis.ZoneIDStandIn, apis.LabelsStandIn, apis.TaintsStandIn)},
	} {
		ctx, cluster := instancetypes.WithDefaults(t.Context()), newCluster(c.plumbline)
		c.change(cluster)
		view := snapshot.Of(append(cluster.others, cluster.Pool, cluster.class, cluster.Claim, cluster.Node)...)
		NewWithT(t).Expect(swap.Judge(ctx, view, cluster.controller, lo.Must(view.Fleet(ctx)), []nodetemplate.Subject{cluster.Subject})).To(c.want, name)
	}
}

func TestASwapWarnsOfNodesThatConsolidationWouldNowReach(t *testing.T) {
	notes := func(nodes int, after, gates string, plumbline bool) []string {
		c := newCluster(plumbline)
		c.Pool.Spec.Disruption.ConsolidateAfter, c.controller.Variables = karpv1.MustParseNillableDuration(after), map[string]string{settings.GatesVariable: gates}
		fleet := snapshot.Fleet{Pools: []*karpv1.NodePool{c.Pool}, Nodes: lo.Times(nodes, func(int) *corev1.Node { return c.Node })}
		return swap.Judge(instancetypes.WithDefaults(t.Context()), snapshot.Of(), c.controller, fleet, nil).Notes
	}
	g := NewWithT(t)
	g.Expect(notes(101, "1m", "", false)).To(ConsistOf(ContainSubstring("101 nodes are in pools that consolidate")))
	g.Expect([][]string{notes(100, "1m", "", false), notes(101, "Never", "", false), notes(101, "1m", "FastPath=false", false), notes(101, "1m", "", true)}).To(HaveEach(BeEmpty()))
}
