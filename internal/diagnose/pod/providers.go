package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about pods whose nodes come from something other than this Karpenter.

// Provider is such a source of nodes.
type Provider string

// The providers.
const (
	ProviderAutoMode  Provider = "AutoMode"
	ProviderFargate   Provider = "Fargate"
	ProviderNodeGroup Provider = "NodeGroup"
	ProviderOther     Provider = "Other"
)

// nodeGroupKeys name a node's group: one that EKS manages, or one that eksctl made.
var nodeGroupKeys = []string{apis.NodeGroupLabel, "alpha.eksctl.io/nodegroup-name"}

// A destination is where else a pod is meant to run. The zero value is nowhere.
type destination struct {
	provider Provider
	// name follows "meant for", and outlook is a sentence on what happens next.
	name, outlook string
}

func (d destination) explanation() (Explanation, bool) {
	return Explanation{Cause: CauseNone, Provider: d.provider,
		Summary: sentences(fmt.Sprintf("The pod is meant for %s, so its node is not Karpenter's to launch.", d.name), d.outlook)}, d.provider != ""
}

var (
	autoMode = destination{ProviderAutoMode, "EKS Auto Mode", ""}
	fargate  = destination{ProviderFargate, "Fargate", ""}
)

func nodeGroup(name string) destination {
	return destination{ProviderNodeGroup, "node group " + name, "Cluster Autoscaler may grow the group, or you can."}
}

func otherPool(pool *karpv1.NodePool) destination {
	if group := apis.OtherProvider(pool); group != apis.EKSGroup {
		return destination{ProviderOther, fmt.Sprintf("NodePool %s of the provider %s", pool.Name, group), ""}
	}
	return destination{ProviderAutoMode, "NodePool " + pool.Name + " of EKS Auto Mode", ""}
}

// ownerOf returns the zero value for a node of ours, and for one that shows no sign of whose it is.
func (e *Explainer) ownerOf(node *state.StateNode) destination {
	labels := node.Labels()
	if pool, found := lo.Find(e.otherPools, func(p *karpv1.NodePool) bool { return p.Name == labels[karpv1.NodePoolLabelKey] }); found {
		return otherPool(pool)
	}
	switch group := cmp.Or(labels[nodeGroupKeys[0]], labels[nodeGroupKeys[1]]); {
	case node.NodeClaim != nil || e.poolOf(node) != nil:
		// A pool may copy EKS's labels.
	case labels[apis.ComputeTypeLabel] == apis.ComputeAuto:
		return autoMode
	case labels[apis.ComputeTypeLabel] == apis.ComputeFargate:
		return fargate
	case group != "":
		return nodeGroup(group)
	}
	return destination{}
}

// withoutOthersClaims gives the view that Karpenter has: another provider's claims are not in its state, and their
// nodes are like any that it does not manage.
func withoutOthersClaims(nodes state.StateNodes) state.StateNodes {
	return lo.Filter(nodes, func(n *state.StateNode, _ int) bool {
		if n.NodeClaim != nil && apis.IsOthers(n.NodeClaim) {
			n.NodeClaim = nil
		}
		return n.NodeClaim != nil || n.Node != nil
	})
}

// othersPod is for a pod whose every choice of node is another provider's.
func (q *inquiry) othersPod(ctx context.Context) (Explanation, bool) {
	if podutils.IsOwnedByDaemonSet(q.pod) {
		return Explanation{}, false
	}
	if apis.ForFargate(q.pod) {
		return fargate.explanation()
	}
	// tooLarge reports a pod that is.
	if checkPodSize(diagnose.Pod(q.pod), q.pod) != nil {
		return Explanation{}, false
	}
	return q.allElsewhere(ctx, podspec.Alternatives(q.pod), q.destinationOf)
}

// othersVolume is for a pod with a volume that only another provider's nodes can have, as Auto Mode's storage classes demand.
func (q *inquiry) othersVolume(ctx context.Context) (Explanation, bool) {
	return q.allElsewhere(ctx, q.volumeAlternatives(ctx, q.client, q.pod), func(needs scheduling.Requirements) destination {
		if needs.Get(apis.ComputeTypeLabel).Operator() != corev1.NodeSelectorOpIn || q.ourLabels(needs) {
			return destination{}
		}
		return q.namedBy(needs)
	})
}

func (q *inquiry) allElsewhere(ctx context.Context, alternatives []scheduling.Requirements, find func(scheduling.Requirements) destination) (Explanation, bool) {
	var first destination
	for _, wants := range alternatives {
		d := find(wants)
		if d.provider == "" || q.stopped(ctx) {
			return Explanation{}, false
		}
		first = cmp.Or(first, d)
	}
	return first.explanation()
}

// ourLabels reports whether one of our pools gives its nodes the labels that are wanted.
func (q *inquiry) ourLabels(wants scheduling.Requirements) bool {
	return slices.ContainsFunc(q.pools, func(p *pool) bool { return p.offers.IsCompatible(wants, scheduling.AllowUndefinedWellKnownLabels) })
}

// destinationOf finds who else serves one of the pod's ORed terms. A term that one of our pools suits is ours.
func (q *inquiry) destinationOf(wants scheduling.Requirements) destination {
	if slices.ContainsFunc(q.pools, func(p *pool) bool {
		return podspec.Tolerates(q.pod, p.Spec.Template.Spec.Taints) && p.offers.IsCompatible(wants, scheduling.AllowUndefinedWellKnownLabels)
	}) {
		return destination{}
	}
	// Auto Mode's general pool suits most pods by their labels, but has no accelerators unless it says so.
	ordinary := !slices.ContainsFunc(lo.Keys(resources.RequestsForPods(q.pod)), isExtended)
	ours := q.ourLabels(wants)
	if pool, found := lo.Find(q.otherPools, func(p *karpv1.NodePool) bool {
		return (ordinary || !ours) && podspec.Tolerates(q.pod, p.Spec.Template.Spec.Taints) && givesLabels(p, wants)
	}); found {
		return otherPool(pool)
	}
	if ours {
		return destination{}
	}
	return cmp.Or(q.namedBy(wants), q.ownerOfMatches(wants))
}

// givesLabels reports whether another provider's pool can give its nodes the labels that are wanted.
func givesLabels(pool *karpv1.NodePool, wants scheduling.Requirements) bool {
	offers := apis.Requirements(pool)
	offers.Add(in(karpv1.NodePoolLabelKey, pool.Name))
	domain := apis.OtherProvider(pool)
	if domain == apis.EKSGroup {
		offers.Add(in(apis.ComputeTypeLabel, apis.ComputeAuto), in(corev1.LabelOSStable, string(corev1.Linux)))
	}
	for key := range wants {
		// A provider sets the labels of its own domain, and the standard ones. EKS shares its domain with node groups.
		own := karpv1.GetLabelDomain(key) == domain && !strings.HasPrefix(key, apis.NodeGroupLabel) && key != domain+"/capacityType"
		if own || (karpv1.WellKnownLabels.Has(key) && karpv1.GetLabelDomain(key) != awsapis.Group) {
			offers.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpExists))
		}
	}
	return offers.IsCompatible(wants)
}

// namedBy finds a provider that is asked for by name. It may have no node just now.
func (q *inquiry) namedBy(wants scheduling.Requirements) destination {
	names := func(key string) []string {
		if r := wants.Get(key); r.Operator() == corev1.NodeSelectorOpIn {
			return sorted(r.Values())
		}
		return nil
	}
	if pools := names(karpv1.NodePoolLabelKey); len(pools) > 0 {
		named, found := lo.Find(q.otherPools, func(p *karpv1.NodePool) bool { return slices.Contains(pools, p.Name) })
		if !found || slices.ContainsFunc(q.pools, func(p *pool) bool { return slices.Contains(pools, p.Name) }) {
			return destination{}
		}
		return otherPool(named).but("That pool's taints or labels do not suit the pod.")
	}
	if slices.Contains(names(apis.ComputeTypeLabel), apis.ComputeAuto) {
		return autoMode
	}
	if slices.Contains(names(apis.ComputeTypeLabel), apis.ComputeFargate) {
		return fargate.but("No Fargate profile had its namespace and labels when it was made: add one, and make the pod again.")
	}
	for _, key := range nodeGroupKeys {
		if !wants.Has(key) || scheduling.NewRequirements().IsCompatible(scheduling.NewRequirements(wants.Get(key))) {
			continue
		}
		d := nodeGroup(text.Series(names(key), 3, "or"))
		if len(names(key)) == 0 {
			d.name = "a node group"
		}
		if !slices.ContainsFunc(q.nodes, func(n *state.StateNode) bool { return n.Labels()[key] != "" && wants.Get(key).Has(n.Labels()[key]) }) {
			d.outlook += " It has no node now. If it is gone, select by " + karpv1.NodePoolLabelKey + " instead."
		}
		return d
	}
	return destination{}
}

// AbsentGroup returns the label by which a pod asks for a node group, if no node or pool has it. Otherwise it returns "".
func (e *Explainer) AbsentGroup(pod *corev1.Pod) string {
	var labels []string
	for _, wants := range podspec.Alternatives(pod) {
		key, found := lo.Find(nodeGroupKeys, func(key string) bool { return wants.Get(key).Operator() == corev1.NodeSelectorOpIn })
		if !found {
			return ""
		}
		group := wants.Get(key)
		onNode := slices.ContainsFunc(e.nodes, func(n *state.StateNode) bool { return group.Has(n.Labels()[key]) })
		onPool := slices.ContainsFunc(e.pools, func(p *pool) bool { return p.offers.IsCompatible(scheduling.NewRequirements(group)) })
		if onNode || onPool {
			return ""
		}
		for _, name := range sorted(group.Values()) {
			labels = append(labels, key+"="+name)
		}
	}
	if len(labels) == 0 {
		return ""
	}
	return text.Series(lo.Uniq(labels), 3, "or")
}

func (d destination) but(outlook string) destination {
	d.outlook = outlook
	return d
}

// ownerOfMatches finds the provider of the nodes that have the wanted labels, unless one of ours has them too.
func (q *inquiry) ownerOfMatches(wants scheduling.Requirements) (owner destination) {
	// A pod that asks only for a zone or a type could run anywhere, and is meant for no group.
	if scheduling.NewRequirements().IsCompatible(wants, scheduling.AllowUndefinedWellKnownLabels) {
		return destination{}
	}
	for _, node := range q.nodes {
		if !scheduling.NewLabelRequirements(node.Labels()).IsCompatible(wants) {
			continue
		}
		if q.poolOf(node) != nil {
			return destination{}
		}
		// Only a profile gets a pod onto Fargate.
		if d := q.ownerOf(node); d != fargate && d.provider != "" && podspec.Tolerates(q.pod, node.Taints()) && (owner.name == "" || d.name < owner.name) {
			owner = d
		}
	}
	return owner
}
