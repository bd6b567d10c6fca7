package pod

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// Karpenter sizes a node before there is one. This file is about a pod that fails on such an estimate, and might fit the real thing.

const (
	overheadVariable = "VM_MEMORY_OVERHEAD_PERCENT"
	// leastOverhead is about what a large instance really loses. Below it, Karpenter would launch nodes that are too small.
	leastOverhead = 0.04
)

// estimate says which of Karpenter's estimates are large enough to make the difference, and what moves each.
func (p *problem) estimate(ctx context.Context, f shortfallFact) string {
	short, ownSettings := minus(f.need, f.room), len(f.settings) > 0
	covers := func(more, less resource.Quantity) bool {
		taken := minus(more, less)
		return taken.Cmp(short) >= 0
	}
	if real, known := p.advertised(f); known {
		return fmt.Sprintf("Karpenter goes by EC2's description of a type, and expects %s %s on %s. %s", f.capacity.String(), f.resource, f.instanceType, real.evidence)
	}
	if isExtended(f.resource) {
		return ""
	}
	var parts []string
	if share, estimated := p.overheadShare(ctx, f); estimated && covers(f.nominal, f.capacity) {
		parts = append(parts, fmt.Sprintf("The VM overhead is an estimate: Karpenter takes %.3g%% off a type's memory (%s) until it has seen a node of that type.", share*100, overheadVariable))
	}
	switch {
	case ownSettings:
	case f.resource == corev1.ResourcePods:
		parts = append(parts, "The number of pods is an estimate, from the type's network interfaces less RESERVED_ENIS. With prefix delegation or another CNI, set kubelet.maxPods in the class.")
	case covers(f.capacity, f.allocatable):
		parts = append(parts, "The reservation is Karpenter's default for the type, which kubelet.kubeReserved in the class replaces.")
	}
	if len(f.daemons) > 0 && covers(f.allocatable, f.room) {
		parts = append(parts, "The DaemonSets' part is an estimate: it counts each one that could run there, until its selector or request says otherwise.")
	}
	return sentences(parts...)
}

// overheadShare returns the controller's setting, and whether it is what the type's memory comes from.
func (p *problem) overheadShare(ctx context.Context, f shortfallFact) (float64, bool) {
	settings := awsoptions.FromContext(ctx)
	if f.resource != corev1.ResourceMemory || settings == nil || slices.ContainsFunc(p.nodes, func(n *state.StateNode) bool {
		owner := p.poolOf(n)
		return n.Registered() && owner != nil && owner.class == p.pool.class && n.Labels()[corev1.LabelInstanceTypeStable] == f.instanceType
	}) {
		return 0, false
	}
	// The controller remembers the memory of a node that is gone. Graviton loses 64Mi more than the setting says.
	taken := minus(f.nominal, f.capacity)
	excess := taken.AsApproximateFloat64() - settings.VMMemoryOverheadPercent*f.nominal.AsApproximateFloat64()
	return settings.VMMemoryOverheadPercent, excess > -mebibyte && excess < 66*mebibyte
}

// overheadRemedies lower the setting by no more than the pod needs.
func (p *problem) overheadRemedies(ctx context.Context, f shortfallFact) []remedy {
	const steps = 200 // of half a percent
	share, estimated := p.overheadShare(ctx, f)
	if !estimated {
		return nil
	}
	short := minus(f.need, f.room)
	lower := math.Floor((share-(short.AsApproximateFloat64()+mebibyte)/f.nominal.AsApproximateFloat64())*steps) / steps
	// A small instance loses a larger share, so there the default is no overestimate.
	if lower < leastOverhead || f.nominal.Value() < 16*gibibyte {
		return nil
	}
	value := strconv.FormatFloat(lower, 'f', -1, 64)
	r := remedy{givesUp: adjusts, alongside: true, settings: map[string]string{overheadVariable: value},
		text: fmt.Sprintf("Lower the controller's %s from %g to %s. It applies to all pools: too low, and Karpenter launches node after node that is too small.", overheadVariable, share, value)}
	believed := f.capacity.AsApproximateFloat64() + (share-lower)*f.nominal.AsApproximateFloat64()
	switch least, seen := p.leastCapacity(corev1.ResourceMemory, corev1.LabelInstanceTypeStable, f.instanceType); {
	case !seen:
		r.unrehearsable = onlyABelief
		r.text += fmt.Sprintf(" First check that a real %s has %.0fMi or more in its Node's status.capacity.memory.", f.instanceType, math.Ceil(believed/mebibyte))
	case least.AsApproximateFloat64() < believed:
		return nil
	}
	return []remedy{r}
}

// leastCapacity is the least that a running node with a label has of a resource, among those that report any.
func (p *problem) leastCapacity(name corev1.ResourceName, key, value string) (least resource.Quantity, seen bool) {
	for _, n := range p.nodes {
		// A device is as its pool sets it up. Memory comes with the type.
		if n.Node == nil || n.Node.Labels[key] != value || isExtended(name) && n.Labels()[karpv1.NodePoolLabelKey] != p.pool.Name {
			continue
		}
		if has := n.Node.Status.Capacity[name]; !has.IsZero() && (!seen || has.Cmp(least) < 0) {
			least, seen = has, true
		}
	}
	return least, seen
}

// An advertisement is what the nodes of a type have of an extended resource once they run, and how that is known.
type advertisement struct {
	amount   resource.Quantity
	evidence string
	// key and value select the types that it holds for.
	key, value string
}

// advertised reports whether the cluster shows that the pool's nodes get enough of a resource, though Karpenter expects less.
func (p *problem) advertised(f shortfallFact) (advertisement, bool) {
	if !isExtended(f.resource) || f.need.IsZero() {
		return advertisement{}, false
	}
	const declare = " A NodeOverlay tells it that."
	if sliced, each := slicing(lo.FromPtr(p.pool.class.Spec.UserData)); sliced == f.resource {
		counts := lo.FilterMap(f.machines, func(m *machine, _ int) (int64, bool) {
			gpus := m.Capacity[awsv1.ResourceNVIDIAGPU]
			return gpus.Value(), gpus.Value()*each >= f.need.Value()
		})
		if gpus := lo.Min(counts); gpus > 0 {
			return advertisement{*resource.NewQuantity(gpus*each, resource.DecimalSI),
				fmt.Sprintf("The userData of EC2NodeClass %s slices each GPU in %d, but Karpenter counts physical GPUs.", p.pool.class.Name, each) + declare,
				awsv1.LabelInstanceGPUCount, strconv.FormatInt(gpus, 10)}, true
		}
	}
	nodes := lo.Filter(p.nodes, func(n *state.StateNode, _ int) bool {
		return n.Node != nil && n.Labels()[karpv1.NodePoolLabelKey] == p.pool.Name && f.need.Cmp(n.Node.Status.Capacity[f.resource]) <= 0 &&
			slices.ContainsFunc(f.machines, func(m *machine) bool { return m.Name == n.Labels()[corev1.LabelInstanceTypeStable] })
	})
	if len(nodes) == 0 {
		return advertisement{}, false
	}
	node := lo.MinBy(nodes, func(a, b *state.StateNode) bool { return a.Name() < b.Name() }).Node
	has := node.Status.Capacity[f.resource]
	return advertisement{has, fmt.Sprintf("Node %s has %s.", node.Name, has.String()) + declare,
		corev1.LabelInstanceTypeStable, node.Labels[corev1.LabelInstanceTypeStable]}, true
}

// overlayRemedies declare a resource that Karpenter cannot know of.
func (p *problem) overlayRemedies(ctx context.Context, f shortfallFact) []remedy {
	real, known := p.advertised(f)
	// Karpenter refuses an overlay of a resource that it works out itself, but for GPUs.
	if !known && (f.known || f.need.IsZero()) || karpv1.WellKnownResources.Has(f.resource) {
		return nil
	}
	selects := []karpv1alpha1.NodeSelectorRequirement{{Key: karpv1.NodePoolLabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{p.pool.Name}}}
	r, gate := remedy{alongside: true}, ""
	if !options.FromContext(ctx).FeatureGates.NodeOverlay {
		r.settings, gate = map[string]string{"FEATURE_GATES": "NodeOverlay=true"}, ", and turn on the feature gate NodeOverlay"
	}
	if known {
		selects = append(selects, karpv1alpha1.NodeSelectorRequirement{Key: real.key, Operator: corev1.NodeSelectorOpIn, Values: []string{real.value}})
		r.text = fmt.Sprintf("Declare %s: %s for NodePool %s in a NodeOverlay%s.", f.resource, real.amount.String(), p.pool.Name, gate)
		least, seen := p.leastCapacity(f.resource, real.key, real.value)
		if seen && least.Cmp(f.need) < 0 {
			return nil
		}
		if r.likely = seen; !seen {
			r.unrehearsable, r.text = onlyABelief, r.text+" First check that a node of the pool has that many in its status.capacity."
		}
	} else {
		real.amount, r.unrehearsable = f.need, onlyABelief
		r.text = fmt.Sprintf("If the nodes do get %s once they run, declare it as capacity in a NodeOverlay%s. First check a node's status.capacity.", f.resource, gate)
	}
	device := string(f.resource)[strings.LastIndex(string(f.resource), "/")+1:]
	name := p.pool.Name + "-" + strings.Trim(notInNames.ReplaceAllString(strings.ToLower(device), "-"), "-")
	r.creates = []diagnose.Creation{creation("karpenter.sh/v1alpha1", diagnose.Object{Kind: "NodeOverlay", Name: name},
		karpv1alpha1.NodeOverlaySpec{Requirements: selects, Capacity: corev1.ResourceList{f.resource: real.amount}})}
	return []remedy{r}
}

var (
	notInNames = regexp.MustCompile(`[^a-z0-9]+`)
	// These match the settings of Bottlerocket's device plugin.
	sharesGPUs = regexp.MustCompile(`device-sharing-strategy"?\s*=\s*["'](time-slicing|mps)`)
	replicas   = regexp.MustCompile(`\breplicas"?\s*=\s*([0-9]{1,3})\b`)
	keepsName  = regexp.MustCompile(`rename-by-default"?\s*=\s*false`)
)

// slicing returns the resource under which user data has GPUs shared out, and the shares of each. It returns "" for none.
func slicing(userData string) (name corev1.ResourceName, each int64) {
	count := replicas.FindStringSubmatch(userData)
	if count == nil || !sharesGPUs.MatchString(userData) {
		return "", 0
	}
	each, _ = strconv.ParseInt(count[1], 10, 64) // It has at most three digits.
	if keepsName.MatchString(userData) {
		return awsv1.ResourceNVIDIAGPU, each
	}
	return awsv1.ResourceNVIDIAGPU + ".shared", each
}

// SlicingWords say all that an explanation reads of how user data shares GPUs out, and nothing else of it.
func SlicingWords(userData string) []string {
	name, each := slicing(userData)
	if name == "" {
		return nil
	}
	return []string{fmt.Sprintf(`device-sharing-strategy='time-slicing' replicas=%d rename-by-default=%t`, each, name != awsv1.ResourceNVIDIAGPU)}
}
