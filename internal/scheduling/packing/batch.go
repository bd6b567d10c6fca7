package packing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A batch is pods that need nodes in one pool, and the nodes that they would have without packing.
type batch struct {
	catalogue  *catalogue
	terms      *terms
	nodesFirst bool

	shapes []*shape
	byKey  map[shapeKey]*shape
	// needs has a place for each fingerprint of a pod's own requirements.
	needs map[string]*place
	plain []plainNode
	hosts []host
}

// A shape is the pods of one workload that could take each other's places.
type shape struct {
	shapeKey
	role
	requests corev1.ResourceList
	// pods need a new node. hosted counts those that upstream has planned on hosts.
	pods   []*corev1.Pod
	hosted int
}

type shapeKey struct {
	// need is where the pods may run: where their own requirements allow, and in the domains that upstream gave them.
	need     *place
	workload podspec.Ref
	// rest has the requests and the role.
	rest string
}

type plainNode struct {
	room   corev1.ResourceList
	price  float64
	shapes []*shape
}

// A host is an existing node on which upstream has planned pods.
type host struct {
	labels            scheduling.Requirements
	free, allocatable corev1.ResourceList
	shapes            []*shape
}

// ebsDriver's volumes are counted like a resource, as a type can attach only so many.
const ebsDriver = "ebs.csi.aws.com"

// mostHosts bounds the existing nodes that are modelled. With more, the pods that are planned on them are taken to go there.
const mostHosts = 64

func newBatch(c *catalogue, rules *terms, nodesFirst bool) *batch {
	return &batch{catalogue: c, terms: rules, nodesFirst: nodesFirst, byKey: map[shapeKey]*shape{}, needs: map[string]*place{}}
}

func (b *batch) addResults(ctx context.Context, claims []*scheduler.NodeClaim, existing []*scheduler.ExistingNode) error {
	for _, claim := range claims {
		launched := likeliest(claim)
		if launched.InstanceType == nil {
			return errors.New("a claim has no type that can be launched")
		}
		// The claim's requests are those of its pods and of the DaemonSets.
		daemons := resources.Subtract(claim.Spec.Resources.Requests, resources.RequestsForPods(claim.Pods...))
		if err := b.addNode(ctx, claim.Pods, claim.Requirements, resources.Subtract(launched.Allocatable(), daemons), launched.price); err != nil {
			return err
		}
	}
	existing = lo.Filter(existing, func(node *scheduler.ExistingNode, _ int) bool {
		return len(node.Pods) > 0 && node.Labels()[karpv1.NodePoolLabelKey] == b.catalogue.pool.Name
	})
	if len(existing) > mostHosts {
		return nil
	}
	for _, node := range existing {
		h := host{labels: scheduling.NewLabelRequirements(node.Labels()), free: node.Available(), allocatable: node.Allocatable()}
		for _, pod := range node.Pods {
			s, err := b.shapeOf(ctx, pod, h.labels)
			if err != nil {
				return err
			}
			s.hosted, h.shapes = s.hosted+1, append(h.shapes, s)
		}
		b.hosts = append(b.hosts, h)
	}
	return nil
}

// addNode adds pods that share a node, which has or will have those labels.
func (b *batch) addNode(ctx context.Context, pods []*corev1.Pod, labels scheduling.Requirements, room corev1.ResourceList, price float64) error {
	node := plainNode{room: room, price: price}
	for _, pod := range pods {
		s, err := b.shapeOf(ctx, pod, labels)
		if err != nil {
			return err
		}
		s.pods, node.shapes = append(s.pods, pod), append(node.shapes, s)
	}
	b.plain = append(b.plain, node)
	return nil
}

func (b *batch) shapeOf(ctx context.Context, pod *corev1.Pod, labels scheduling.Requirements) (*shape, error) {
	need, err := b.needOf(ctx, pod, labels)
	if err != nil {
		return nil, err
	}
	r, requests := b.terms.of(pod), resources.RequestsForPods(pod)
	volumes, err := scheduling.GetVolumes(ctx, b.catalogue.Kube, pod)
	if err != nil {
		return nil, fmt.Errorf("counting the volumes of pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	if attached := len(volumes[ebsDriver]); attached > 0 {
		requests[ebsDriver] = count(attached)
	}
	key := shapeKey{need: need, rest: fmt.Sprint(amounts(requests), r.owns, r.countedBy)}
	// kube-scheduler keeps a workload's pods apart if it can, and has no such wish for bare pods.
	if len(pod.OwnerReferences) > 0 {
		key.workload = podspec.Workload(pod)
	}
	if b.byKey[key] == nil {
		b.byKey[key] = &shape{shapeKey: key, role: r, requests: requests}
		b.shapes = append(b.shapes, b.byKey[key])
	}
	return b.byKey[key], nil
}

// needOf takes a pod as the scheduler has relaxed it, and the requirements of the node that it was given.
func (b *batch) needOf(ctx context.Context, pod *corev1.Pod, labels scheduling.Requirements) (*place, error) {
	need := scheduling.NewStrictPodRequirements(pod)
	if options.FromContext(ctx).PreferencePolicy != options.PreferencePolicyIgnore && scheduling.HasPreferredNodeAffinity(pod) {
		need = scheduling.NewPodRequirements(pod.DeepCopy()) // It sorts the pod's preferences.
	}
	pinned := slices.Clip(b.terms.of(pod).pinned)
	if labels.Intersects(need) != nil {
		// A running pod may be where only a later term of its affinity allows.
		pinned, need = append(pinned, need.Keys().UnsortedList()...), scheduling.NewRequirements()
	}
	if podspec.HasClaims(pod) {
		alternatives, err := scheduler.NewVolumeTopology(b.catalogue.Kube).GetRequirements(ctx, pod)
		if err != nil {
			return nil, fmt.Errorf("reading the volumes of pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		for _, alternative := range alternatives {
			pinned = append(pinned, alternative.Keys().UnsortedList()...)
		}
	}
	pin(need, labels, pinned)
	key := fingerprint(need)
	if b.needs[key] == nil {
		b.needs[key] = b.catalogue.placeOf(need)
	}
	return b.needs[key], nil
}

// amounts prints in the order of its keys.
func amounts(list corev1.ResourceList) map[corev1.ResourceName]int64 {
	milli := make(map[corev1.ResourceName]int64, len(list))
	for name, quantity := range list {
		milli[name] = quantity.MilliValue()
	}
	return milli
}

// sortShapes makes the search independent of the order in which upstream listed its claims.
func (b *batch) sortShapes() {
	keys := lo.SliceToMap(b.shapes, func(s *shape) (*shape, string) { return s, fmt.Sprint(s.rest, s.workload) })
	slices.SortStableFunc(b.shapes, func(one, other *shape) int { return cmp.Compare(keys[one], keys[other]) })
}
