package respell

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Supposing respells for the explainer, which asks what the scheduler would do if a class had more subnets. It chooses
// the topology domains itself. A nil *Supposing changes nothing, as with the gate off.
type Supposing struct {
	zones    Zones
	phantoms []string
}

// Supposing returns a respeller that does not hold pods or pools to the zones that have a subnet today.
func (z *Zones) Supposing() *Supposing {
	s := &Supposing{zones: *z, phantoms: z.phantoms}
	s.zones.phantoms = nil
	return s
}

// TopologyKey is the key by which the scheduler counts the domains of a pod's term.
func (s *Supposing) TopologyKey(key string) string {
	if s != nil && key == idKey {
		return nameKey
	}
	return key
}

// Uncounted returns the domains of a key that the scheduler leaves out of a pod's spread, though a pool names them.
func (s *Supposing) Uncounted(pod *corev1.PodSpec, key string) []string {
	if s == nil || key != nameKey || !slices.ContainsFunc(topologyTerms(pod), func(t topologyTerm) bool { return t.spread && *t.key == idKey }) {
		return nil
	}
	return s.phantoms
}

// Pod respells a pod in place.
func (s *Supposing) Pod(pod *corev1.PodSpec) {
	if s != nil && Mentions(pod) {
		s.zones.Pod(pod)
	}
}

// Pool returns a pool as the scheduler would see it with a subnet in each zone that it names by ID.
func (s *Supposing) Pool(pool *karpv1.NodePool) *karpv1.NodePool {
	if s == nil || !poolMentions(pool) {
		return pool
	}
	pool = pool.DeepCopy()
	for _, limit := range limits(pool, idKey) {
		// An unknown ID could be any zone.
		if names := s.zones.namesOf(limit.Values); limit.Operator != corev1.NodeSelectorOpIn || len(names) == len(limit.Values) {
			limit.Key, limit.Values = nameKey, names
			pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, limit)
		}
	}
	return pool
}

// Actual returns a pool as the scheduler sees it today.
func (s *Supposing) Actual(pool *karpv1.NodePool) *karpv1.NodePool {
	if s == nil || !poolMentions(pool) {
		return pool
	}
	pool = pool.DeepCopy()
	s.zones.Pool(pool)
	return pool
}

// Client respells what the scheduler reads for itself: volumes, and the pods that it counts.
func (s *Supposing) Client(inner client.Client) client.Client {
	if s == nil {
		return inner
	}
	return supposingClient{inner, func(context.Context) (*Zones, error) { return &s.zones, nil }}
}

type supposingClient struct {
	client.Client
	zones source
}

func (c supposingClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := c.Client.Get(ctx, key, object, options...); err != nil {
		return err
	}
	return storage(ctx, c.zones, object)
}

func (c supposingClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.Client.List(ctx, list, options...)
	if pods, isPods := list.(*corev1.PodList); err == nil && isPods && selectorOf(options) != nil {
		return counted(ctx, c.zones, pods, selectorOf(options))
	}
	return err
}
