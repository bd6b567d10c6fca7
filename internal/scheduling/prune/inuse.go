package prune

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Upstream's provisioner lists its pods, and only then each pool's types. So a decorated client notes the labels that
// the pods look at, and a decorated cloud provider trims the types to those.

type labelsInUse struct {
	kube    client.Reader
	cluster *state.Cluster
	read    Labels
	// heard is true once pods have been listed, and closed once types have.
	heard, closed bool
	// doubt is true if something may look at labels that are not known here: a volume, a device or a buffer's pod.
	doubt bool
}

// labelsOf returns nil outside a round of the provisioner.
func labelsOf(ctx context.Context) *labelsInUse {
	if r := roundOf(ctx); r != nil {
		return r.labels
	}
	return nil
}

// Client notes the pods that are listed within a round. Put it outside any decorator that changes pods.
type Client struct{ client.Client }

// List implements [client.Reader].
func (c Client) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := c.Client.List(ctx, list, opts...)
	pods, isPods := list.(*corev1.PodList)
	if r := labelsOf(ctx); r != nil && isPods && !r.closed {
		r.heard = true
		if !fallback.Try(ctx, fallback.Catalogue, func() {
			for i := range pods.Items {
				r.learn(&pods.Items[i])
			}
		}) {
			r.doubt = true
		}
	}
	return err
}

// isPassedOver tells whether the provisioner leaves out a pod that has no node: one that it is not to find a node for,
// or one that refuses Karpenter's nodes, as a replica of the controller does.
func isPassedOver(pod *corev1.Pod) bool {
	if !podutils.IsProvisionable(pod) {
		return true
	}
	return pod.Spec.Affinity != nil && scheduling.NewPodRequirements(pod).Get(karpv1.NodePoolLabelKey).Operator() == corev1.NodeSelectorOpDoesNotExist
}

func (r *labelsInUse) learn(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" && isPassedOver(pod) {
		return
	}
	r.read.Insert(SelectedBy(pod)...).Insert(CountedBy(pod)...)
	r.doubt = r.doubt || podutils.HasDRARequirements(pod) || podspec.HasClaims(pod)
}

// close adds what the scheduler reads after the types: DaemonSets, and running pods that repel others.
func (r *labelsInUse) close(ctx context.Context) {
	var daemons appsv1.DaemonSetList
	r.closed, r.doubt = true, r.doubt || !r.heard || r.kube.List(ctx, &daemons) != nil
	if r.doubt {
		return
	}
	for i := range daemons.Items {
		expected, _ := podspec.ExpectedDaemonPod(&daemons.Items[i], r.cluster)
		r.read.Insert(SelectedBy(expected)...).Insert(SelectedBy(podspec.NextDaemonPod(&daemons.Items[i]))...)
	}
	r.read.Insert(CountedByRunningPods(r.cluster)...)
	// A rule about one spelling of the zone may be shown to the scheduler in the other.
	if r.read.HasAny(ZoneLabels...) {
		r.read.Insert(ZoneLabels...)
	}
}

// Provider trims the types that are listed within a round or a launch. Put it outside any decorator that changes types.
type Provider struct{ cloudprovider.CloudProvider }

// GetInstanceTypes implements [cloudprovider.CloudProvider].
func (p Provider) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	types, err := p.CloudProvider.GetInstanceTypes(ctx, pool)
	r := labelsOf(ctx)
	if r == nil {
		return types, err
	}
	if fallback.Try(ctx, fallback.Catalogue, func() {
		if !r.closed {
			r.close(ctx)
		}
		if !r.doubt && err == nil {
			Trim(types, scheduler.NewNodeClaimTemplate(pool).Requirements, r.read)
		}
	}) {
		return types, err
	}
	r.doubt = true
	return p.CloudProvider.GetInstanceTypes(ctx, pool)
}
