package rehearsal

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// aim is what pods ask of a node's labels and taints. Thousands of pods share a few, so which pools and nodes can ever
// be of use to a pod is worked out for its aim.
type aim struct {
	// example has only the fields that make the aim.
	example  *corev1.Pod
	affinity nodeaffinity.RequiredNodeAffinity
	// pools are those whose new nodes might do.
	pools []*group

	// selected are the nodes that have the labels, and hosts those of them whose taints do too. Both cover the world's
	// first looked nodes, gone ones too.
	selected, hosts []*node
	looked          int
	// reaches has pools, and the groups of hosts.
	reaches []*group
}

func (w *world) aimOf(object *corev1.Pod) *aim {
	spec := corev1.PodSpec{NodeSelector: object.Spec.NodeSelector, Tolerations: object.Spec.Tolerations}
	if affinity := object.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	key := string(lo.Must(spec.Marshal()))
	if w.aims[key] == nil {
		a := &aim{example: &corev1.Pod{Spec: *spec.DeepCopy()}}
		a.affinity, a.pools = nodeaffinity.GetRequiredNodeAffinity(a.example), usable(a.example, w.pools)
		a.reaches, w.aims[key] = slices.Clone(a.pools), a
	}
	return w.aims[key]
}

// usable never leaves out a pool that could make a node for the pod.
func usable(object *corev1.Pod, pools []*group) []*group {
	mayUse := podspec.MayUse(object)
	return lo.Filter(pools, func(g *group, _ int) bool { return mayUse(g.pool.Spec.Template.Spec.Taints, g.template) })
}

// look brings the aim's lists up to the world's nodes.
func (w *world) look(a *aim) *aim {
	for _, n := range w.nodes[a.looked:] {
		// Karpenter reads some terms that Kubernetes cannot parse.
		if matches, err := a.affinity.Match(n.asHost()); !matches && err == nil {
			continue
		}
		if a.selected = append(a.selected, n); !podspec.Tolerates(a.example, n.taints()) {
			continue
		}
		if a.hosts = append(a.hosts, n); !slices.Contains(a.reaches, n.group) {
			a.reaches = append(a.reaches, n.group)
		}
	}
	a.looked = len(w.nodes)
	return a
}

// asHost has the labels and taints that Karpenter goes by.
func (n *node) asHost() *corev1.Node {
	if n.initialized() {
		return n.object
	}
	return &corev1.Node{Name: n.name, Labels: n.labels(), Spec: corev1.NodeSpec{Taints: n.taints()}}
}

// versionOf is the tick of the last change to a pool that the aim's pods can use.
func (w *world) versionOf(a *aim) (version int) {
	for _, g := range w.look(a).reaches {
		version = max(version, g.version)
	}
	return version
}

// findLabelsRead sets labelsRead. The scheduler copies each label of a node or a type for each pod that it tries there,
// so it is shown only these.
func (w *world) findLabelsRead(ctx context.Context) {
	// The scheduler reads these for itself, and a zone's ID may be respelled as its name.
	keys := sets.New(corev1.LabelHostname, corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID,
		karpv1.NodePoolLabelKey, karpv1.CapacityTypeLabelKey, karpv1.NodeRegisteredLabelKey, karpv1.NodeInitializedLabelKey)
	keys.Insert(upstream.DefaultSpreadKeys(ctx)...)
	for _, a := range w.aims {
		keys.Insert(prune.SelectedBy(a.example)...)
	}
	for _, d := range w.daemons {
		keys.Insert(prune.SelectedBy(d.pod)...)
	}
	hasClaims := false
	for _, p := range w.pods.byUID {
		keys.Insert(prune.CountedBy(p.Pod)...)
		hasClaims = hasClaims || podspec.HasClaims(p.Pod)
	}
	if hasClaims {
		keys.Insert(lo.Map(volumeKeys(ctx, w.cluster.Snapshot), func(key string, _ int) string { return lo.ValueOr(karpv1.NormalizedLabels, key, key) })...)
	}
	w.labelsRead = keys
}

// volumeKeys leaves an error to the run that needs a volume.
func volumeKeys(ctx context.Context, cluster *snapshot.Snapshot) (keys []string) {
	volumes, _ := snapshot.All[corev1.PersistentVolume](ctx, cluster)
	for _, volume := range volumes {
		for _, term := range lo.FromPtr(lo.FromPtr(volume.Spec.NodeAffinity).Required).NodeSelectorTerms {
			keys = append(keys, lo.Map(term.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) string { return r.Key })...)
		}
	}
	classes, _ := snapshot.All[storagev1.StorageClass](ctx, cluster)
	for _, class := range classes {
		for _, term := range class.AllowedTopologies {
			keys = append(keys, lo.Map(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement, _ int) string { return r.Key })...)
		}
	}
	return keys
}

// slimOf returns a Node with only what the scheduler reads. It is for a node whose instance has joined.
func (w *world) slimOf(n *node) *corev1.Node {
	if n.slim == nil {
		// Karpenter takes a label and its older spellings as one.
		read := lo.PickBy(n.object.Labels, func(key, _ string) bool { return w.labelsRead.Has(lo.ValueOr(karpv1.NormalizedLabels, key, key)) })
		n.slim = &corev1.Node{Name: n.name, Labels: read, Spec: corev1.NodeSpec{ProviderID: lo.CoalesceOrEmpty(n.object.Spec.ProviderID, n.name), Taints: n.object.Spec.Taints},
			Status: corev1.NodeStatus{Capacity: n.object.Status.Capacity}}
	}
	return n.slim
}
