package fastpath

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/test/environment"
)

// The pool is spot, whose prices differ by zone, and has the first two zones. A node runs in the first.
func TestZonesAreMergedOnlyInARoundThatDoesNotLookAtThem(t *testing.T) {
	const zone, zoneID = environment.ZoneLabel, environment.ZoneIDLabel
	large := environment.CPU("3")
	for name, c := range map[string]struct {
		arrange func(f *fleet, node *corev1.Node)
		merged  bool
	}{
		"nothing":                  {func(f *fleet, _ *corev1.Node) { f.pod(nil, "a", large) }, true},
		"a rule about hostnames":   {func(f *fleet, _ *corev1.Node) { f.pod(nil, "a", large, environment.OnePerNode()) }, true},
		"the controller's own pod": {func(f *fleet, _ *corev1.Node) { f.controller(); f.pod(nil, "a", large) }, true},
		"its second replica, pending for want of a node that is not Karpenter's": {func(f *fleet, _ *corev1.Node) {
			f.pod(nil, "karpenter", asTheController...)
			f.pod(nil, "a", large)
		}, true},
		"the spread of a pod that kube-scheduler has yet to try": {func(f *fleet, _ *corev1.Node) {
			f.pod(nil, "b", environment.SpreadBy(zone)).Status.Conditions = nil
			f.pod(nil, "a", large)
		}, true},
		"a selector of the capacity type": {func(f *fleet, _ *corev1.Node) {
			// In one zone, some types have no spot price.
			limits := ofType[*karpv1.NodePool](f)[0].Spec.Template.Spec.Requirements
			limits[0].Values, limits[1].Values = []string{karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand}, limits[1].Values[:1]
			f.pod(nil, "a", large, environment.Selecting(capacityTypeKey, karpv1.CapacityTypeSpot))
		}, true},
		"a selector by name": {func(f *fleet, _ *corev1.Node) { f.pod(nil, "a", large, environment.Selecting(zone, f.Zones()[1].Name)) }, false},
		"a selector by ID":   {func(f *fleet, _ *corev1.Node) { f.pod(nil, "a", large, environment.Selecting(zoneID, f.Zones()[1].ID)) }, false},
		"a preference": {func(f *fleet, _ *corev1.Node) {
			f.pod(nil, "a", large, preferring(term(zone, "NotIn", f.Zones()[0].Name)))
		}, false},
		"a volume": {func(f *fleet, _ *corev1.Node) {
			f.pod(nil, "a", large, f.volume(term(zone, "In", f.Zones()[1].Name)))
		}, false},
		"a spread": {func(f *fleet, node *corev1.Node) {
			f.pod(node, "a")
			f.pod(nil, "a", large, environment.SpreadBy(zone))
		}, false},
		"a running pod's anti-affinity": {func(f *fleet, node *corev1.Node) {
			f.pod(node, "a", environment.ApartBy(zone))
			f.pod(nil, "a", large)
		}, false},
		"a price overlay, even outside the pool": {func(f *fleet, _ *corev1.Node) {
			lo.Must0(f.kube.Create(f.ctx, ofType[*karpv1.NodePool](f)[0].DeepCopy()))
			f.apply(v1alpha1.NodeOverlaySpec{
				Requirements: []v1alpha1.NodeSelectorRequirement{{Key: zone, Operator: "In", Values: []string{f.Zones()[2].Name}}}, PriceAdjustment: new("+10%"),
			})
			f.pod(nil, "a", large)
		}, false},
		"a DaemonSet": {func(f *fleet, _ *corev1.Node) {
			f.daemons(environment.CPU("2"), environment.Selecting(zone, f.Zones()[2].Name))
			f.pod(nil, "a", large)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, f := NewWithT(t), newFleet(t, 1)
			pool := f.add(environment.NodePool("pool", f.class.Name,
				environment.In(capacityTypeKey, karpv1.CapacityTypeSpot), environment.In(zone, f.Zones()[0].Name, f.Zones()[1].Name)))
			c.arrange(f, f.node(pool, "m5.large", 0))
			r := f.open()
			plan := func(ctx context.Context) *scheduler.NodeClaim {
				claims := lo.Must(r.Provisioner.Schedule(injection.WithControllerName(ctx, r.Provisioner.Name()))).NewNodeClaims
				g.Expect(claims).To(HaveLen(1))
				f.note("claim", []any{claims[0].ToNodeClaim(), prices(claims[0])})
				return claims[0]
			}

			plan(f.ctx)
			planned := plan(prune.StartProvisioningRound(f.ctx, r.Kube, r.Cluster))

			g.Expect(f.decisions[1]).To(Equal(f.decisions[0]))
			g.Expect(planned.InstanceTypeOptions[0].Offerings[0].Requirements.Has(zone)).To(Equal(!c.merged))
		})
	}
}
