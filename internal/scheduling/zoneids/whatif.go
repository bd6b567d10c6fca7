package zoneids

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// WhatIf rewrites AZ IDs as zone names for the explainer. Unlike Zones, it does not confine pods and pools to the zones
// that have a subnet today, because the explainer asks what the scheduler would do if a class had more.
// A nil *WhatIf changes nothing, as with the gate off.
type WhatIf struct {
	zones       Zones
	unreachable []string
}

// WhatIf returns the explainer's variant of z.
func (z *Zones) WhatIf() *WhatIf {
	w := &WhatIf{zones: *z, unreachable: z.unreachable}
	w.zones.unreachable = nil
	return w
}

// TopologyKey is the key by which the scheduler counts the domains of a pod's term.
func (w *WhatIf) TopologyKey(key string) string {
	if w != nil && key == idKey {
		return nameKey
	}
	return key
}

// Uncounted returns the domains of a key that the scheduler leaves out of a pod's spread, though a pool names them.
func (w *WhatIf) Uncounted(pod *corev1.PodSpec, key string) []string {
	if w == nil || key != nameKey || !slices.ContainsFunc(topologyTerms(pod), func(t topologyTerm) bool { return t.spread && *t.key == idKey }) {
		return nil
	}
	return w.unreachable
}

// Pod respells a pod in place.
func (w *WhatIf) Pod(pod *corev1.PodSpec) {
	if w != nil && Mentions(pod) {
		w.zones.Pod(pod)
	}
}

// Pool returns a pool as the scheduler would see it with a subnet in each zone that it names by ID.
func (w *WhatIf) Pool(pool *karpv1.NodePool) *karpv1.NodePool {
	if w == nil || !poolMentions(pool) {
		return pool
	}
	pool = pool.DeepCopy()
	for _, limit := range limits(pool, idKey) {
		// An unknown ID could be any zone.
		if names := w.zones.namesOf(limit.Values); limit.Operator != corev1.NodeSelectorOpIn || len(names) == len(limit.Values) {
			limit.Key, limit.Values = nameKey, names
			pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, limit)
		}
	}
	return pool
}

// Actual returns a pool as the scheduler sees it today.
func (w *WhatIf) Actual(pool *karpv1.NodePool) *karpv1.NodePool {
	if w == nil || !poolMentions(pool) {
		return pool
	}
	pool = pool.DeepCopy()
	w.zones.Pool(pool)
	return pool
}

// Client respells what the scheduler reads for itself: volumes, and the pods that it counts.
func (w *WhatIf) Client(inner client.Client) client.Client {
	if w == nil {
		return inner
	}
	return whatIfClient{inner, func(context.Context) (*Zones, error) { return &w.zones, nil }}
}

type whatIfClient struct {
	client.Client
	zones source
}

func (c whatIfClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := c.Client.Get(ctx, key, object, options...); err != nil {
		return err
	}
	return storage(ctx, c.zones, object)
}

func (c whatIfClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.Client.List(ctx, list, options...)
	if pods, isPods := list.(*corev1.PodList); err == nil && isPods && selectorOf(options) != nil {
		return counted(ctx, c.zones, pods, selectorOf(options))
	}
	return err
}
