package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws/karpenter-provider-aws/pkg/providers/instance/filter"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/upstream"
)

// purchase is what EC2 would launch for a claim.
type purchase struct {
	instanceType *cloudprovider.InstanceType
	offering     *cloudprovider.Offering
}

// capacityTypes are in the order in which Karpenter prefers them, whatever they cost.
var capacityTypes = []string{karpv1.CapacityTypeReserved, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand}

// choose returns the cheapest offering that would do. EC2 does not spread over zones that cost the same, so of those
// it takes the one that has most of the pool's nodes.
func (w *world) choose(ctx context.Context, wanted *scheduler.NodeClaimTemplate) (purchase, bool) {
	g := w.groups[wanted.NodePoolName]
	if !g.ready {
		return purchase{}, false
	}
	c := w.catalogueOf(ctx, g)
	types := lo.Map(wanted.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType { return c.byName[it.Name] })
	if wanted.IsStaticNodeClaim {
		types = lo.Map(c.allowedTypes(), func(it *allowedType, _ int) *cloudprovider.InstanceType { return it.InstanceType })
	}
	types, _ = filter.ExoticInstanceTypeFilter(wanted.Requirements).FilterReject(types)
	all := lo.FlatMap(types, func(it *cloudprovider.InstanceType, _ int) []purchase {
		return lo.Map(upstream.Launchable(it.Offerings).Compatible(wanted.Requirements), func(o *cloudprovider.Offering, _ int) purchase { return purchase{it, o} })
	})
	if len(all) == 0 {
		return purchase{}, false
	}
	inZone := lo.CountValuesBy(g.nodes, func(n *node) string { return n.machine.Zone })
	return slices.MinFunc(all, func(a, b purchase) int {
		return cmp.Or(cmp.Compare(slices.Index(capacityTypes, a.offering.CapacityType()), slices.Index(capacityTypes, b.offering.CapacityType())),
			cmp.Compare(a.offering.Price, b.offering.Price), cmp.Compare(a.instanceType.Name, b.instanceType.Name),
			cmp.Compare(inZone[b.offering.Zone()], inZone[a.offering.Zone()]), cmp.Compare(a.offering.Zone(), b.offering.Zone()))
	}), true
}

// launch adds a node that is up, with the pods of its DaemonSets. It returns nil if EC2 has nothing for the claim.
func (w *world) launch(ctx context.Context, wanted *scheduler.NodeClaimTemplate) *node {
	bought, possible := w.choose(ctx, wanted)
	if !possible {
		return nil
	}
	w.launched++
	name, present := fmt.Sprintf("new-%06d", w.launched), func(_ corev1.ResourceName, amount resource.Quantity) bool { return !amount.IsZero() }
	claim := &karpv1.NodeClaim{Name: name, CreationTimestamp: metav1.NewTime(w.clock.Now()), Labels: labelsOf(wanted, bought), Annotations: wanted.Annotations, Spec: wanted.Spec,
		Status: karpv1.NodeClaimStatus{NodeName: name, ProviderID: "aws:///" + name, LastPodEventTime: metav1.NewTime(w.clock.Now()),
			Capacity: lo.PickBy(bought.instanceType.Capacity, present), Allocatable: lo.PickBy(bought.instanceType.Allocatable(), present)}}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized} {
		claim.Status.Conditions = append(claim.Status.Conditions, holding(condition))
	}
	n := w.nodeOf(claim, joined(name, claim))
	n.isNew = true
	w.noteStartupTaints(n)
	w.addNode(n)
	w.reserve(n, 1)
	w.runDaemons(n)
	w.stir(n.group)
	w.takes(w.boot)
	return n
}

// noteStartupTaints notes each of a new node's that no node is known to have lost.
func (w *world) noteStartupTaints(n *node) {
	for _, taint := range n.claim.Spec.StartupTaints {
		if !slices.ContainsFunc(w.nodes, func(other *node) bool {
			return other.claim != nil && !other.isNew && apis.Holds(other.claim, karpv1.ConditionTypeInitialized) &&
				slices.ContainsFunc(other.claim.Spec.StartupTaints, func(had corev1.Taint) bool { return had.MatchTaint(&taint) })
		}) {
			w.assumed.Insert(fmt.Sprintf("No node has yet come up with the startup taint %s of NodePool %s. Something is taken to remove it. If nothing does, the new nodes take no pod, and those that they should replace stay.",
				taint.Key, n.group.name))
		}
	}
}

func labelsOf(wanted *scheduler.NodeClaimTemplate, bought purchase) map[string]string {
	labels := map[string]string{}
	for key, r := range wanted.Requirements {
		if value := someValue(r); value != "" && !karpv1.WellKnownLabels.Has(key) && !karpv1.RestrictedLabels.Has(key) {
			labels[key] = value
		}
	}
	// An offering says which of the type's labels it lacks, such as a reservation's.
	for _, requirements := range []scheduling.Requirements{bought.instanceType.Requirements, bought.offering.Requirements} {
		for key, r := range requirements {
			if r.Len() == 1 {
				labels[key] = r.Values()[0]
			} else if r.Operator() == corev1.NodeSelectorOpDoesNotExist {
				delete(labels, key)
			}
		}
	}
	return lo.Assign(labels, wanted.Labels)
}

// someValue is the first value that a requirement allows, where Karpenter takes any.
func someValue(r *scheduling.Requirement) string {
	switch r.Operator() {
	case corev1.NodeSelectorOpIn:
		return slices.Min(r.Values())
	case corev1.NodeSelectorOpDoesNotExist:
		return ""
	}
	for i := range 1000 {
		if r.Has(strconv.Itoa(i)) {
			return strconv.Itoa(i)
		}
	}
	return r.Any()
}
