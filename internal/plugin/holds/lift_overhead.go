package holds

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Each node pays for its own DaemonSets and reservations, so fewer and larger nodes may cost less. Consolidation seldom
// gets there: the larger node pays only once many small ones go together. So these lifts also bring the first large
// node about, after which the small ones go one at a time.

// worthRegrouping is the least share of a group's price that is worth a rehearsal.
const worthRegrouping = 0.15

// A group is a pool's running nodes of one type, and what their pods request.
type group struct {
	example *node
	size    int
	// daemons are those of one node, and requests those of the other pods of all.
	daemons  []*corev1.Pod
	requests corev1.ResourceList
}

func groupOf(n *node) group {
	peers := lo.Filter(n.pool.nodes, func(other *node, _ int) bool {
		return other.running() && other.offering.Type == n.offering.Type && other.spot() == n.spot()
	})
	return group{example: n, size: len(peers), requests: resources.RequestsForPods(lo.FlatMap(peers, func(peer *node, _ int) []*corev1.Pod { return peer.movers })...),
		daemons: lo.Filter(n.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsOwnedByDaemonSet(pod) })}
}

func quantityOf(list corev1.ResourceList, name corev1.ResourceName) float64 {
	return new(list[name]).AsApproximateFloat64()
}

// needs is the fewest nodes of a type that have room for the group's pods. It is infinite if none has.
func (g group) needs(it *cloudprovider.InstanceType) float64 {
	count, room := 1.0, resources.Subtract(it.Allocatable(), resources.RequestsForPods(g.daemons...))
	for name := range g.requests {
		if asked := quantityOf(g.requests, name); asked > 0 {
			count = max(count, math.Ceil(asked/max(quantityOf(room, name), 0)))
		}
	}
	return count
}

// best returns the larger type that would save the greatest share of the group's price, or nil if none saves enough.
func (g group) best(types []*cloudprovider.InstanceType) (best *cloudprovider.InstanceType, share float64) {
	n := g.example
	for _, it := range types {
		price, sold := it.OfferingPrice(n.offering.Zone, n.offering.CapacityType)
		if !sold || !instancetypes.IsPrice(price) || numberOf(it, awsv1.LabelInstanceCPU) <= numberOf(n.instanceType, awsv1.LabelInstanceCPU) {
			continue
		}
		saved := 1 - g.needs(it)*price/(float64(g.size)*n.price)
		// Of two that save the same, the smaller takes fewer pods with it when it fails.
		if saved >= worthRegrouping && (saved > share+1e-6 || saved > share-1e-6 && numberOf(it, awsv1.LabelInstanceCPU) < numberOf(best, awsv1.LabelInstanceCPU)) {
			best, share = it, saved
		}
	}
	return best, share
}

// overhead is a sentence on what each node loses, of the resource of which it loses most.
func (g group) overhead() string {
	it, daemons := g.example.instanceType, resources.RequestsForPods(g.daemons...)
	lost := func(name corev1.ResourceName) float64 {
		return 1 - (quantityOf(it.Allocatable(), name)-quantityOf(daemons, name))/quantityOf(it.Capacity, name)
	}
	name := lo.Ternary(lost(corev1.ResourceCPU) >= lost(corev1.ResourceMemory), corev1.ResourceCPU, corev1.ResourceMemory)
	opening := fmt.Sprintf("Each of %d %s nodes gives %.0f%% of its %s to", g.size, it.Name, 100*lost(name), name)
	if quantityOf(daemons, name) == 0 {
		return opening + " reservations."
	}
	largest := slices.MaxFunc(g.daemons, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(quantityOf(resources.RequestsForPods(a), name), quantityOf(resources.RequestsForPods(b), name)), byName(b, a))
	})
	return fmt.Sprintf("%s DaemonSets and reservations: DaemonSet %s/%s requests %s %s on every node.", opening, largest.Namespace, podspec.Workload(largest).Name, new(resources.RequestsForPods(largest)[name]), name)
}

// fewerNodes tries each later pool that has a larger type, and then a larger size in the node's own pool.
func (s *Search) fewerNodes(n *node) (leads []*lead) {
	g := groupOf(n)
	// Nodes that are half empty are kept apart by something else, which would keep larger ones apart too.
	if g.size < 2 || g.needs(n.instanceType) <= float64(g.size)/2 {
		return nil
	}
	add := func(l lift, it *cloudprovider.InstanceType, share float64, obstacle string) {
		l.cause.Message = fmt.Sprintf("%s Their pods would cost less on %.0f %s, but %s", g.overhead(), g.needs(it), it.Name, obstacle)
		leads = append(leads, &lead{lifts: []lift{l}, share: share, ofGroup: true})
	}
	usable := s.usablePools(n)
	for _, p := range usable[slices.Index(usable, n.pool)+1:] {
		if it, share := g.best(p.allowed()); it != nil {
			add(s.withRestart(n, promotion(p, n.pool, usable)), it, share,
				fmt.Sprintf("that is NodePool %s's, and Karpenter takes the first pool that fits, whatever the price. That is %s, as %s.", p.Name, n.Pool.Name, whyAhead(n.pool, p)))
		}
	}
	if it, share := g.best(s.wideningsOf(n.pool, n.instanceType)[0].types); it != nil {
		add(n.onlyFrom(it), it, share, fmt.Sprintf("NodePool %s does not allow that type.", n.Pool.Name))
	}
	return leads
}

// withRestart adds to a promotion the restart of a Deployment, whose surge has the promoted pool launch a node.
func (s *Search) withRestart(n *node, l lift) lift {
	pod, found := lo.Find(n.movers, func(pod *corev1.Pod) bool { return podspec.Workload(pod).Kind == "Deployment" })
	if !found {
		return l
	}
	promote := l.apply
	l.apply = func(d *draft) {
		promote(d)
		d.editWorkload(pod, func(pod *corev1.Pod) {
			pod.Annotations = lo.Assign(pod.Annotations, map[string]string{"kubectl.kubernetes.io/restartedAt": s.now.UTC().Format(time.RFC3339)})
		})
	}
	l.advice += fmt.Sprintf(" Then restart Deployment %s/%s, as Karpenter moves no pod for a weight.", pod.Namespace, podspec.Workload(pod).Name)
	return l
}

// onlyFrom lets a type into the node's pool and rules out the smaller ones, whose nodes then drift.
func (n *node) onlyFrom(it *cloudprovider.InstanceType) lift {
	cpus := numberOf(it, awsv1.LabelInstanceCPU)
	l := allowing(n, n.pool, widening{harm: reshaping, types: []*cloudprovider.InstanceType{it}})
	allow := l.apply
	l.apply = func(d *draft) {
		allow(d)
		requirements := &edit(d, n.Pool).Spec.Template.Spec.Requirements
		*requirements = append(*requirements, requirement{Key: awsv1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpGt, Values: []string{strconv.Itoa(cpus - 1)}})
	}
	l.advice, l.cost = fmt.Sprintf("Allow %s in NodePool %s, and keep it to %d vCPUs a node or more.", it.Name, n.Pool.Name, cpus), "Its smaller nodes drift, and each node then holds more of the pods."
	return l
}

// preferFewerNodes puts a fix for the whole group first if it saves half as much again as the fix that is first.
func (q *inquiry) preferFewerNodes() {
	for from, l := range q.leads {
		first := q.firstFix()
		if !l.ofGroup || !l.works || l.choice() != "" || first == nil || first.trial.saving == nil || lo.FromPtr(l.trial.saving) <= 1.5**first.trial.saving {
			continue
		}
		if to := slices.Index(q.leads, first); to < from {
			q.leads = slices.Insert(slices.Delete(q.leads, from, from+1), to, l)
		}
	}
}

// IdleGPU returns the resource of a node's GPUs if none of its pods requests any device, and otherwise "".
func IdleGPU(s nodecause.Subject) corev1.ResourceName {
	if s.Claim == nil {
		return ""
	}
	for name := range resources.RequestsForPods(s.Pods...) {
		// A GPU may be shared out under another name.
		if karpv1.GetLabelDomain(string(name)) != "" {
			return ""
		}
	}
	if slices.ContainsFunc(s.Pods, podutils.HasDRARequirements) {
		return ""
	}
	name, _ := lo.Find([]corev1.ResourceName{awsv1.ResourceNVIDIAGPU, awsv1.ResourceAMDGPU}, func(name corev1.ResourceName) bool { return quantityOf(s.Claim.Status.Capacity, name) > 0 })
	return name
}

// taintForGPUs keeps the pods that need no GPU out of a pool that has nothing else.
func (n *node) taintForGPUs() []*lead {
	name := IdleGPU(n.Subject)
	taint := corev1.Taint{Key: string(name), Effect: corev1.TaintEffectNoSchedule}
	if name == "" || slices.ContainsFunc(n.Pool.Spec.Template.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) ||
		slices.ContainsFunc(n.pool.allowed(), func(it *cloudprovider.InstanceType) bool { return quantityOf(it.Capacity, name) == 0 }) {
		return nil
	}
	l := n.pool.lift(nodecause.PoolTemplate, reshaping, "spec.template.spec.taints", fmt.Sprintf("NodePool %s has only types with GPUs, and no taint keeps out the pods that need none.", n.Pool.Name),
		func(pool *karpv1.NodePool) {
			pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, taint)
		})
	l.advice, l.cost = fmt.Sprintf("Give NodePool %s the taint %s.", n.Pool.Name, taint.ToString()), "The pods and DaemonSets that belong there must tolerate it."
	return []*lead{{lifts: []lift{l}, telling: true}}
}
