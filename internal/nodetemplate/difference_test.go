package nodetemplate_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func TestDifferences(t *testing.T) {
	written := func(n *corev1.Node, manager, owned string) {
		n.ManagedFields = append(n.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: metav1.NewFieldsV1(owned)})
	}
	for name, c := range map[string]struct {
		change func(*karpv1.NodeClaim, *corev1.Node)
		want   []string
	}{
		"others' keys": {func(c *karpv1.NodeClaim, n *corev1.Node) { c.Labels["on-claim"], n.Labels["on-node"] = "1", "1" }, nil},
		"labels removed": {func(_ *karpv1.NodeClaim, n *corev1.Node) { n.Labels = nil }, []string{
			"label karpenter.k8s.aws/ec2nodeclass=main is missing", "label karpenter.sh/capacity-type=spot is missing",
			"label karpenter.sh/nodepool=main is missing", "label karpenter.sh/registered=true is missing",
			"label team=a is missing", "label tier=gold is missing", "label topology.k8s.aws/zone-id=use1-az4 is missing",
		}},
		"label changed": {func(_ *karpv1.NodeClaim, n *corev1.Node) {
			n.Labels["team"] = "b"
			written(n, "kubelet", `{"f:metadata":{"f:labels":{".":{},"f:tier":{}}}}`)
			written(n, "kubectl-label", `{"f:metadata":{"f:labels":{"f:team":{}}}}`)
		}, []string{`label team=a has the value "b" (set by "kubectl-label")`}},
		"taint given another effect": {func(_ *karpv1.NodeClaim, n *corev1.Node) {
			n.Spec.Taints = Taints("dedicated=a:PreferNoSchedule")
			written(n, "kubectl-taint", `{"f:spec":{"f:taints":{}}}`)
		}, []string{`taint dedicated=a:NoSchedule is missing (taints last written by "kubectl-taint")`}},
		"reservation ending": {func(c *karpv1.NodeClaim, n *corev1.Node) {
			c.Labels[karpv1.CapacityTypeLabelKey], n.Labels[karpv1.CapacityTypeLabelKey] = "reserved", "on-demand"
		}, nil},
		"still joining": {func(_ *karpv1.NodeClaim, n *corev1.Node) {
			n.Labels, n.Spec.Taints = nil, []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}
		}, nil},
		"terminating": {func(c *karpv1.NodeClaim, n *corev1.Node) { c.DeletionTimestamp, n.Spec.Taints = new(metav1.Now()), nil }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			unrecorded := launched(Pool(apis.Report))
			for _, s := range []nodetemplate.Subject{unrecorded, stamped(launched(unrecorded.Pool))} {
				c.change(s.Claim, s.Node)
				texts := lo.Map(nodetemplate.Differences(s.Claim, s.Node), func(d nodetemplate.Difference, _ int) string { return d.String() })
				NewWithT(t).Expect(texts).To(HaveExactElements(c.want))
			}
		})
	}
}

func TestJoin(t *testing.T) {
	const (
		gate = "karpenter.sh/unregistered:NoExecute"
		soft = "dedicated=a:NoSchedule"
		hard = "evict:NoExecute"
	)
	al2023 := func(userData string) *awsv1.EC2NodeClass { return Class(awsv1.AMIFamilyAL2023, userData) }
	for name, c := range map[string]struct {
		class         *awsv1.EC2NodeClass
		joined, added []string
	}{
		"with everything":            {al2023(""), []string{gate, soft, hard}, nil},
		"closed to pods":             {al2023(""), []string{gate}, []string{soft, hard}},
		"open to pods":               {al2023(""), nil, []string{soft}},
		"with another value":         {al2023(""), []string{hard, "dedicated=b:NoSchedule"}, []string{soft}},
		"opted out in Custom":        {Class(awsv1.AMIFamilyCustom, ""), []string{gate}, nil},
		"Custom with both stand-ins": {Class(awsv1.AMIFamilyCustom, apis.LabelsStandIn+" "+apis.TaintsStandIn), []string{gate}, []string{soft, hard}},
		"opted out by a flag":        {al2023("- --node-labels=a=b,karpenter.sh/do-not-sync-taints=true"), []string{gate}, nil},
		"opted out in TOML":          {Class(awsv1.AMIFamilyBottlerocket, `"karpenter.sh/do-not-sync-taints" = "true"`), []string{gate}, nil},
		"opting out in a comment":    {al2023("# karpenter.sh/do-not-sync-taints=true"), []string{gate}, []string{soft, hard}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			pool := Pool(apis.Report)
			pool.Spec.Template.Spec.Taints = Taints(soft, hard)
			claim, registered := Launch(pool)
			registered.Labels[karpv1.NodeDoNotSyncTaintsLabelKey] = "true"
			registered.Spec.Taints = Taints(lo.Without(c.joined, gate)...)
			joined := registered.DeepCopy()
			joined.Spec.Taints = Taints(c.joined...)
			delete(joined.Labels, "team")
			delete(joined.Labels, awsv1.LabelTopologyZoneID)

			node, added := nodetemplate.Join(claim, c.class, joined, registered)
			g.Expect(node.Spec.Taints).To(ConsistOf(Taints(append(lo.Intersect(c.joined, []string{soft, hard}), c.added...)...)))
			g.Expect(lo.Map(added, func(d nodetemplate.Difference, _ int) string { return d.Declared() })).To(Equal(
				append([]string{"label team=a"}, lo.Map(c.added, func(taint string, _ int) string { return "taint " + taint })...)))
		})
	}
}
