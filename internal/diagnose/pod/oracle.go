package pod

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// A question is the input of one run of upstream's scheduler. This file is the only one that runs it.
type question struct {
	pod *corev1.Pod
	// competitors are scheduled in the same batch.
	competitors []*corev1.Pod
	// pool, with types, is where a new node may come from, and nodes are the existing ones. Either may be empty.
	pool    *karpv1.NodePool
	types   []*cloudprovider.InstanceType
	nodes   []*state.StateNode
	daemons []*corev1.Pod
	domains map[string]map[*pool][]string
	// avoided applies the anti-affinity of running pods.
	avoided bool
	// pin narrows the node without changing how the pod's spread is counted.
	pin *scheduling.Requirement
}

// newNode returns the node that the scheduler would launch, or nil.
//
// Among equally empty domains the scheduler picks at random and does not turn back, but it gets a new try every few
// seconds. So a failure counts only if each of those domains fails.
func (q *inquiry) newNode(ctx context.Context, asked question) *scheduler.NodeClaim {
	if claims := q.ask(ctx, asked).NewNodeClaims; len(claims) > 0 {
		return claims[0]
	}
	for _, key := range q.attractingKeys(asked.pod) {
		if q.stopped(ctx) {
			return nil
		}
		pinned := asked
		pinned.pod = asked.pod.DeepCopy()
		for i, spread := range pinned.pod.Spec.TopologySpreadConstraints {
			if q.respelling.TopologyKey(spread.TopologyKey) == key {
				// With this skew, only the emptiest domains pass.
				pinned.pod.Spec.TopologySpreadConstraints[i].MaxSkew = 1
			}
		}
		for _, domain := range lo.Slice(sorted(lo.Flatten(lo.Values(asked.domains[key]))), 0, mostDomains) {
			pinned.pin = in(key, domain)
			if claims := q.ask(ctx, pinned).NewNodeClaims; len(claims) > 0 {
				return claims[0]
			}
		}
	}
	return nil
}

// ask builds the scheduler as Provisioner.NewScheduler does, but gives the topology its domains apart from the pool.
// They can then stay fixed while the pool is relaxed, and the other pools need no instance types.
func (q *inquiry) ask(ctx context.Context, asked question) scheduler.Results {
	if q.stopped(ctx) {
		return scheduler.Results{}
	}
	pods, daemons := copies(append([]*corev1.Pod{asked.pod}, asked.competitors...)), copies(asked.daemons)
	for _, pod := range slices.Concat(pods, daemons) {
		q.respelling.Pod(&pod.Spec)
	}
	kube := q.respelling.Client(q.client)
	// Preferences never decide whether a pod fits: the scheduler drops them one by one.
	opts := []scheduler.Options{scheduler.IgnorePreferences, scheduler.MinValuesPolicy(options.FromContext(ctx).MinValuesPolicy)}
	volumeNeeds := lo.SliceToMap(pods, func(pod *corev1.Pod) (types.UID, []scheduling.Requirements) {
		return pod.UID, q.volumeAlternatives(ctx, kube, pod)
	})
	if needs := volumeNeeds[asked.pod.UID]; asked.pin != nil {
		volumeNeeds[asked.pod.UID] = lo.Map(lo.Ternary(len(needs) > 0, needs, []scheduling.Requirements{nil}), func(r scheduling.Requirements, _ int) scheduling.Requirements {
			return scheduling.NewRequirements(append(r.Values(), asked.pin)...)
		})
	}
	sources, noTypes := domainSources(asked.domains)
	topology, err := scheduler.NewTopology(ctx, kube, lo.Ternary(asked.avoided, q.cluster.State, q.emptyCluster), q.nodes, sources, noTypes, pods, opts...)
	if q.fail(err); q.err != nil {
		return scheduler.Results{}
	}
	var nodePools []*karpv1.NodePool
	instanceTypes := map[string][]*cloudprovider.InstanceType{}
	if asked.pool != nil {
		nodePools, instanceTypes[asked.pool.Name] = append(nodePools, q.respelling.Pool(asked.pool)), asked.types
	}
	// The scheduler heeds its context between pods, and between a pod's ORed terms.
	solving, cancel := context.WithTimeoutCause(ctx, q.timeLeft(), errTooSlow)
	defer cancel()
	results, err := scheduler.NewScheduler(ctx, kube, nodePools, q.emptyCluster, asked.nodes, topology, instanceTypes, daemons,
		snapshot.NoEvents{}, q.cluster.Clock, volumeNeeds, nil, opts...).Solve(solving, pods)
	q.fail(cmp.Or(context.Cause(solving), err))
	return results
}

// copies are for the scheduler, which edits pods, and reports those in the phase Pending in a gauge that people sum.
func copies(pods []*corev1.Pod) []*corev1.Pod {
	return lo.Map(pods, func(pod *corev1.Pod, _ int) *corev1.Pod {
		return edited(pod, func(pod *corev1.Pod) { pod.Status.Phase = "" })
	})
}

// domainSources returns pools that bring the given domains and nothing else.
func domainSources(domains map[string]map[*pool][]string) ([]*karpv1.NodePool, map[string][]*cloudprovider.InstanceType) {
	var sources []*karpv1.NodePool
	noTypes := map[string][]*cloudprovider.InstanceType{}
	for key, byPool := range domains {
		for p, values := range byPool {
			source := &karpv1.NodePool{}
			source.Name = p.Name + " " + key
			source.Spec.Template.Spec.Taints = p.Spec.Template.Spec.Taints
			source.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
				{Key: key, Operator: corev1.NodeSelectorOpIn, Values: slices.Clone(values)}}
			sources, noTypes[source.Name] = append(sources, source), nil
		}
	}
	return sources, noTypes
}
