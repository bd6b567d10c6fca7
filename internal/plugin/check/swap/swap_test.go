package swap_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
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
		"a node that has drifted under both": {toOfficial, func(c *cluster) { c.Pool.Spec.Template.Labels["team"] = "b" }, note()},
		"stand-ins that would stay":          {toOfficial, standIns, note("not replace "+apis.ZoneIDStandIn, "not replace "+apis.LabelsStandIn, "not replace "+apis.TaintsStandIn)},
		"or be replaced":                     {toPlumbline, standIns, note(apis.ZoneIDStandIn, apis.LabelsStandIn, apis.TaintsStandIn)},
	} {
		ctx, cluster := instancetypes.WithDefaults(t.Context()), newCluster(c.plumbline)
		c.change(cluster)
		view := snapshot.Of(cluster.Pool, cluster.class, cluster.Claim, cluster.Node)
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
