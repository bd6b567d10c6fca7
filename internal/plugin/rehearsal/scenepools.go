package rehearsal

import (
	"context"
	"fmt"
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// poolsFor returns the pools of a scene, and gives the provider their instance types.
func (w *world) poolsFor(ctx context.Context, t trial, nodes []*node, types *provider) []karpv1.NodePool {
	if t.binding {
		return []karpv1.NodePool{emptyPool(true)}
	}
	pods := t.pods()
	aims := lo.Uniq(lo.Map(pods, func(p *pod, _ int) *aim { return p.aim }))
	used := lo.Keyify(lo.FlatMap(aims, func(a *aim, _ int) []*group { return a.pools }))
	if _, someWait := t.waiting(); someWait {
		// The scheduler reads a node's consolidateAfter from its pool.
		maps.Copy(used, lo.Keyify(lo.FilterMap(nodes, func(n *node, _ int) (*group, bool) { return n.group, w.guarded(n) })))
	}
	needs := w.needsOf(ctx, t)
	var pools []karpv1.NodePool
	add := func(g *group, offered []*cloudprovider.InstanceType) {
		pools, types.types[g.name] = append(pools, w.poolIn(t, g, nodes)), offered
	}
	// The domains of a pool count in a spread even if no pod can use the pool.
	domains := map[string]bool{}
	usedPools, others := lo.FilterReject(lo.Filter(w.pools, func(g *group, _ int) bool { return g.provisions() }), func(g *group, _ int) bool { return lo.HasKey(used, g) })
	for _, g := range usedPools {
		add(g, w.catalogueOf(ctx, g).offer(needs, t, nodes))
		domains[w.domainsBroughtBy(ctx, g, needs, aims)] = true
	}
	for _, g := range others {
		if brought := w.domainsBroughtBy(ctx, g, needs, aims); len(needs.topology) > 0 && !domains[brought] {
			add(g, w.catalogueOf(ctx, g).forDomains(needs.topology).types)
			domains[brought] = true
		}
	}
	for _, n := range t.without {
		if n.group.static() {
			types.types[n.group.name] = w.catalogueOf(ctx, n.group).all
		}
	}
	if len(others) > 0 {
		pools = append(pools, emptyPool(slices.ContainsFunc(others, func(g *group) bool {
			return slices.ContainsFunc(g.pool.Spec.Template.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule })
		})))
	}
	return pools
}

// domainsBroughtBy is equal for pools that bring the same domains to the same pods.
func (w *world) domainsBroughtBy(ctx context.Context, g *group, needs typeNeeds, aims []*aim) string {
	if len(needs.topology) == 0 {
		return ""
	}
	// A spread that honours taints asks for all of them to be tolerated.
	return fmt.Sprint(w.catalogueOf(ctx, g).forDomains(needs.topology).domains, lo.Map(aims, func(a *aim, _ int) bool {
		return scheduling.Taints(g.pool.Spec.Template.Spec.Taints).ToleratesPod(a.example) == nil
	}))
}

// poolIn returns a pool as a scene has it. The scheduler subtracts from the limits the nodes that it is given, so the
// others are subtracted here.
func (w *world) poolIn(t trial, g *group, nodes []*node) karpv1.NodePool {
	pool := *g.seen
	if !t.everyType && g.template.HasMinValues() {
		pool.Spec.Template.Spec.Requirements = lo.Map(pool.Spec.Template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues, _ int) karpv1.NodeSelectorRequirementWithMinValues {
			r.MinValues = nil
			return r
		})
	}
	if t.unlimited || len(pool.Spec.Limits) == 0 {
		pool.Spec.Limits = nil
		return pool
	}
	left := resources.Subtract(corev1.ResourceList(pool.Spec.Limits), g.used)
	for _, n := range nodes {
		if n.group == g && !slices.Contains(t.leaving, n) {
			left = resources.MergeInto(left, lo.PickByKeys(n.capacity(), lo.Keys(left)))
		}
	}
	pool.Spec.Limits = karpv1.Limits(left)
	return pool
}

// emptyPool is Ready and has no instance types. It stands for the pools that a scene leaves out: the scheduler will not
// run with none, and lets a pod onto a node with a PreferNoSchedule taint only if some pool has such a taint.
func emptyPool(softTaint bool) karpv1.NodePool {
	pool := karpv1.NodePool{Name: "(none)"}
	class := snapshot.KindOf(&awsv1.EC2NodeClass{})
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: class.Group, Kind: class.Kind}
	if softTaint {
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "none", Effect: corev1.TaintEffectPreferNoSchedule}}
	}
	for _, condition := range []string{karpv1.ConditionTypeValidationSucceeded, karpv1.ConditionTypeNodeClassReady, status.ConditionReady} {
		pool.Status.Conditions = append(pool.Status.Conditions, holding(condition))
	}
	return pool
}

func holding(condition string) status.Condition {
	return status.Condition{Type: condition, Reason: condition, Status: "True"}
}

// provider serves the instance types of one scene. Its embedded interface is nil: nothing else is asked of it.
type provider struct {
	cloudprovider.CloudProvider
	types map[string][]*cloudprovider.InstanceType
}

func (p *provider) GetInstanceTypes(_ context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return p.types[pool.Name], nil
}

func (*provider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&awsv1.EC2NodeClass{}}
}
