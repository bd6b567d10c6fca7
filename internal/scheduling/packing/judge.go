package packing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

var errRefused = errors.New("the scheduler does not put these pods on one node")

// judge has upstream's scheduler make a claim of each proposal. What concerns more than one node was judged in the
// plain run, and still holds since each pod keeps its domains. So each node is a cluster by itself here.
func (c *catalogue) judge(ctx context.Context, nodes []*proposal) ([]*scheduler.NodeClaim, error) {
	settings := *options.FromContext(ctx)
	settings.FeatureGates.ReservedCapacity, settings.MinValuesPolicy = false, options.MinValuesPolicyStrict
	// Under the provisioner's name, the scheduler would reset that one's gauges.
	alone := injection.WithControllerName(log.IntoContext(options.ToContext(ctx, &settings), logr.Discard()), "plumbline.packing")
	claims := make([]*scheduler.NodeClaim, len(nodes))
	for i, node := range nodes {
		var err error
		if claims[i], err = c.judgeOne(alone, node); err != nil {
			return nil, err
		}
	}
	return claims, nil
}

func (c *catalogue) judgeOne(ctx context.Context, node *proposal) (*scheduler.NodeClaim, error) {
	pool := c.pool.DeepCopy()
	// The requirements are no part of a pool's hash, and the types are within its limits already.
	pool.Spec.Template.Spec.Requirements, pool.Spec.Limits = node.place.requirements.NodeSelectorRequirements(), nil
	var opts []scheduler.Options
	if options.FromContext(ctx).PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, scheduler.IgnorePreferences)
	}
	pools, pods := []*karpv1.NodePool{pool}, lo.Map(node.pods, onOneNode)
	kube, empty := withoutPods{c.Kube}, state.NewCluster(c.Clock, nil, nil)
	topology, err := scheduler.NewTopology(ctx, kube, empty, nil, pools, nil, pods, opts...)
	if err != nil {
		return nil, fmt.Errorf("reading the pods' rules: %w", err)
	}
	types := map[string][]*cloudprovider.InstanceType{pool.Name: lo.Map(node.offers, func(o offer, _ int) *cloudprovider.InstanceType { return o.InstanceType })}
	// The scheduler changes a DaemonSet's pod as it tries its terms.
	daemons := lo.Map(c.daemons, func(pod *corev1.Pod, _ int) *corev1.Pod { return pod.DeepCopy() })
	results, err := scheduler.NewScheduler(ctx, kube, pools, empty, nil, topology, types, daemons, snapshot.NoEvents{}, c.Clock, nil, nil, opts...).Solve(ctx, pods)
	if err != nil {
		return nil, fmt.Errorf("running the scheduler: %w", err)
	}
	results = results.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes)
	if len(results.NewNodeClaims) != 1 || len(results.NewNodeClaims[0].Pods) != len(pods) {
		return nil, errRefused
	}
	claim := results.NewNodeClaims[0]
	claim.Pods = node.pods
	return claim, nil
}

// onOneNode returns a copy of the pod that has, of its rules about other pods, only those by hostname.
func onOneNode(original *corev1.Pod, _ int) *corev1.Pod {
	pod := original.DeepCopy()
	pod.Status.Phase = "" // A pending pod would be counted in a gauge.
	pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint) bool {
		return spread.TopologyKey != corev1.LabelHostname
	})
	if pod.Spec.Affinity == nil {
		return pod
	}
	// A pod with an affinity by hostname is never proposed.
	pod.Spec.Affinity.PodAffinity = nil
	if apart := pod.Spec.Affinity.PodAntiAffinity; apart != nil {
		apart.RequiredDuringSchedulingIgnoredDuringExecution = slices.DeleteFunc(apart.RequiredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname })
		apart.PreferredDuringSchedulingIgnoredDuringExecution = slices.DeleteFunc(apart.PreferredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.WeightedPodAffinityTerm) bool {
				return term.PodAffinityTerm.TopologyKey != corev1.LabelHostname
			})
	}
	return pod
}

// withoutPods spares the scheduler the counting of running pods, none of which is on a new node.
type withoutPods struct{ client.Client }

func (w withoutPods) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if _, isPods := list.(*corev1.PodList); isPods {
		return nil
	}
	return w.Client.List(ctx, list, opts...)
}
