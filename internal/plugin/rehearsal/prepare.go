package rehearsal

import (
	"context"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	"github.com/plumbline/plumbline/internal/upstream"
)

// prepare returns a pod as the controller's scheduler gets it: with zone IDs respelled, and its default spreads.
// It lacks what the scheduler does not read, since that copies a pod for each attempt.
func (w *world) prepare(ctx context.Context, p *pod) *corev1.Pod {
	if p.prepared != nil {
		return p.prepared
	}
	object := bare(p.Pod)
	if allocates, _ := ctx.Value(allocatesDevicesKey{}).(bool); allocates {
		// Only the controller knows which devices a claim would get, so there are taken to be some.
		object.Spec.ResourceClaims = nil
		for i := range object.Spec.Containers {
			object.Spec.Containers[i].Resources.Claims = nil
		}
	}
	if !w.asItIs && malformed(object) {
		object.Spec.Affinity, object.Spec.NodeSelector = nil, map[string]string{"plumbline/no-node": "has-this"}
	}
	w.respelling.Pod(&object.Spec)
	if len(upstream.DefaultSpreadKeys(ctx)) > 0 {
		upstream.AddDefaultSpreads(ctx, &view{world: w}, object)
	}
	for i := range object.Spec.TopologySpreadConstraints {
		// The scheduler would add these to the selector again in each run.
		spread := &object.Spec.TopologySpreadConstraints[i]
		for _, key := range spread.MatchLabelKeys {
			if value, labelled := object.Labels[key]; labelled && spread.LabelSelector != nil {
				spread.LabelSelector.MatchExpressions = append(spread.LabelSelector.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
			}
		}
		spread.MatchLabelKeys = nil
	}
	if !w.asItIs {
		w.breakTies(object)
	}
	p.prepared, w.prepared = object, append(w.prepared, p)
	return object
}

// mostPrepared bounds the pods that are kept prepared between scenes, which would otherwise come to a copy of them all.
const mostPrepared = 2000

func (w *world) forgetPrepared() {
	if len(w.prepared) > mostPrepared {
		for _, p := range w.prepared {
			p.prepared, p.needs = nil, nil
		}
		w.prepared = nil
	}
}

// bare returns what bears on scheduling and eviction. Only the parts that are respelled, or that upstream
// sorts in place, are its own.
func bare(object *corev1.Pod) *corev1.Pod {
	footprint := func(c corev1.Container, _ int) corev1.Container {
		return corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
	}
	kept := *object
	kept.ManagedFields, kept.Spec.Volumes, kept.Spec.EphemeralContainers = nil, podspec.ClaimVolumes(object), nil
	kept.Spec.Containers, kept.Spec.InitContainers = lo.Map(object.Spec.Containers, footprint), lo.Map(object.Spec.InitContainers, footprint)
	kept.Annotations = lo.PickByKeys(object.Annotations, []string{karpv1.DoNotDisruptAnnotationKey, corev1.PodDeletionCost})
	if len(object.Spec.TopologySpreadConstraints) > 0 || lo.FromPtr(object.Spec.Affinity).NodeAffinity != nil || zoneids.Mentions(&object.Spec) {
		own := (&corev1.PodSpec{NodeSelector: kept.Spec.NodeSelector, Affinity: kept.Spec.Affinity, TopologySpreadConstraints: kept.Spec.TopologySpreadConstraints}).DeepCopy()
		kept.Spec.NodeSelector, kept.Spec.Affinity, kept.Spec.TopologySpreadConstraints = own.NodeSelector, own.Affinity, own.TopologySpreadConstraints
	}
	kept.Status = corev1.PodStatus{Phase: object.Status.Phase, StartTime: object.Status.StartTime,
		Conditions: lo.Filter(object.Status.Conditions, func(c corev1.PodCondition, _ int) bool { return c.Type == corev1.PodReady })}
	// Only a pod that has been resized in place has other resources in its status than in its spec.
	if object.Generation > 1 {
		kept.Status = object.Status
	}
	return &kept
}

// mostTies bounds the domains that are tried one by one for a pod.
const mostTies = 64

// breakTies makes the scheduler's choice of a domain for a new node the same in every run. Among zones with equally few
// pods it takes the first that a Go map yields. But it tries the terms of a volume's node affinity in order, on each node
// in turn, and counts a spread as if they were not there. So the pod gets a volume with a term for each domain.
func (w *world) breakTies(object *corev1.Pod) {
	together := lo.FromPtr(lo.FromPtr(object.Spec.Affinity).PodAffinity)
	keys := lo.Without(podspec.TopologyKeys(&corev1.Pod{Spec: corev1.PodSpec{TopologySpreadConstraints: object.Spec.TopologySpreadConstraints,
		Affinity: &corev1.Affinity{PodAffinity: &together}}}), corev1.LabelHostname)
	if len(keys) == 0 {
		return
	}
	// No real claim has a colon in its name.
	claim := &corev1.PersistentVolumeClaim{Namespace: object.Namespace, Name: "ties:" + strings.Join(keys, ",")}
	if w.storage[storageKey{Namespace: claim.Namespace, Name: claim.Name}] == nil {
		terms := []corev1.NodeSelectorTerm{{}}
		for _, key := range keys {
			if domains := w.domainsOf(key); len(domains) > 0 && len(terms)*len(domains) <= mostTies {
				terms = lo.CrossJoinBy2(terms, domains, func(term corev1.NodeSelectorTerm, domain string) corev1.NodeSelectorTerm {
					return corev1.NodeSelectorTerm{MatchExpressions: append(slices.Clip(term.MatchExpressions), in(key, domain))}
				})
			}
		}
		// The last term is for a node in none of them, which a pod may take once its preferences are dropped.
		anywhere := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: []string{""}}
		w.bindClaim(claim, corev1.PersistentVolumeSource{}, append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{anywhere}}))
	}
	object.Spec.Volumes = append(object.Spec.Volumes, corev1.Volume{Name: claim.Name,
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}})
}

// domainsOf returns the values that nodes have for a label, or that pools and classes would give it.
func (w *world) domainsOf(key string) []string {
	domains := sets.New[string]()
	for _, n := range w.nodes {
		domains.Insert(n.labels()[key])
	}
	for _, g := range w.pools {
		if r := g.template[key]; r != nil && r.Operator() == corev1.NodeSelectorOpIn {
			domains.Insert(r.Values()...)
		}
	}
	for _, class := range w.classes {
		for _, subnet := range class.Status.Subnets {
			domains.Insert(map[string]string{corev1.LabelTopologyZone: subnet.Zone, awsv1.LabelTopologyZoneID: subnet.ZoneID}[key])
		}
	}
	if key == karpv1.CapacityTypeLabelKey {
		domains.Insert(karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot)
	}
	return sets.List(domains.Delete(""))
}
