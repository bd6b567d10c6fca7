package whynode

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// slimNodes are the copies of nodes that the scheduler works on. It turns each label of a node into a requirement, and
// copies those for each pod that it tries there, so the copies have only the labels that something can ask about.
type slimNodes struct {
	// keys is nil if every label is kept.
	keys   sets.Set[string]
	states map[*fleetNode]*state.StateNode
}

func newSlimNodes(ctx context.Context, c *cluster, daemons []*corev1.Pod) *slimNodes {
	s := &slimNodes{states: map[*fleetNode]*state.StateNode{}}
	// The scheduler reads these for itself, and a zone's ID may be respelled as its name.
	keys := sets.New(corev1.LabelHostname, corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID,
		karpv1.NodePoolLabelKey, karpv1.CapacityTypeLabelKey, karpv1.NodeRegisteredLabelKey, karpv1.NodeInitializedLabelKey)
	pods := slices.Concat(append(lo.Values(c.podsOn), daemons)...)
	keys.Insert(podspec.TopologyKeys(pods...)...).Insert(upstream.DefaultSpreadKeys(ctx)...)
	for _, pod := range pods {
		keys.Insert(prune.SelectedBy(pod)...)
	}
	if slices.ContainsFunc(pods, podspec.HasClaims) {
		ofVolumes, err := volumeKeys(ctx, c.Snapshot)
		if err != nil {
			// The run that needs a volume reports it.
			return s
		}
		keys.Insert(ofVolumes...)
	}
	// Karpenter takes a label and its older spellings as one.
	for alias, key := range karpv1.NormalizedLabels {
		if keys.Has(alias) {
			keys.Insert(key)
		}
	}
	s.keys = keys
	return s
}

func volumeKeys(ctx context.Context, cluster *snapshot.Snapshot) (keys []string, err error) {
	volumes, err := snapshot.All[corev1.PersistentVolume](ctx, cluster)
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes {
		for _, term := range lo.FromPtr(lo.FromPtr(volume.Spec.NodeAffinity).Required).NodeSelectorTerms {
			keys = append(keys, lo.Map(term.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) string { return r.Key })...)
		}
	}
	classes, err := snapshot.All[storagev1.StorageClass](ctx, cluster)
	for _, class := range classes {
		for _, term := range class.AllowedTopologies {
			keys = append(keys, lo.Map(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement, _ int) string { return r.Key })...)
		}
	}
	return keys, err
}

// trim returns a node that shares all but its labels with the given one, which may be nil.
func (s *slimNodes) trim(node *corev1.Node) *corev1.Node {
	if node == nil || s.keys == nil {
		return node
	}
	trimmed := *node
	trimmed.Labels = lo.PickBy(node.Labels, func(key, _ string) bool { return s.keys.Has(lo.ValueOr(karpv1.NormalizedLabels, key, key)) })
	return &trimmed
}

// of returns a node's slim copy, which serves every run. Call reset after each.
func (s *slimNodes) of(m *fleetNode) *state.StateNode {
	if s.states[m] == nil {
		// The scheduler only reads the Node and the claim, so they need no copy.
		bare := m.state.ShallowCopy()
		bare.Node, bare.NodeClaim = nil, nil
		copied := bare.DeepCopy()
		copied.Node, copied.NodeClaim = s.trim(m.state.Node), m.state.NodeClaim
		s.states[m] = copied
	}
	return s.states[m]
}

// reset takes back the ports and volumes of the pods that a run has placed, which is all that it changes in a node.
func (*slimNodes) reset(results scheduler.Results) {
	for _, node := range results.ExistingNodes {
		for _, pod := range node.Pods {
			node.HostPortUsage().DeletePod(client.ObjectKeyFromObject(pod))
			node.VolumeUsage().DeletePod(client.ObjectKeyFromObject(pod))
		}
	}
}
