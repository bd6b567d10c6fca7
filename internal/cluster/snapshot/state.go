package snapshot

import (
	"context"
	"errors"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
)

// State builds what Karpenter's state controllers would have. It sets Karpenter's node count metric, so it is not for
// use inside the controller.
func (s *Snapshot) State(ctx context.Context) (*state.Cluster, error) {
	var (
		claims  karpv1.NodeClaimList
		nodes   corev1.NodeList
		daemons appsv1.DaemonSetList
	)
	if err := s.Load(ctx, &karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &claims, &nodes, &corev1.Pod{}, &daemons, &storagev1.CSINode{}); err != nil {
		return nil, err
	}
	pods, err := All[corev1.Pod](ctx, s)
	errs := []error{err, s.List(ctx, &claims), s.List(ctx, &nodes), s.List(ctx, &daemons)}
	cluster := state.NewCluster(s.Clock, stateClient{s}, nil)
	for _, claim := range lo.ToSlicePtr(claims.Items) {
		// Karpenter does not see another provider's claims, and takes their nodes for nobody's.
		if !apis.IsOthers(claim) {
			cluster.UpdateNodeClaim(claim)
		}
	}
	for _, node := range lo.ToSlicePtr(nodes.Items) {
		errs = append(errs, cluster.UpdateNode(ctx, node))
	}
	// A node brings in its pods' requests, but not their anti-affinity. A pod may outlive its node.
	for _, pod := range pods {
		if podutils.HasRequiredPodAntiAffinity(pod) {
			errs = append(errs, client.IgnoreNotFound(cluster.UpdatePod(ctx, pod)))
		}
	}
	for _, set := range lo.ToSlicePtr(daemons.Items) {
		errs = append(errs, cluster.UpdateDaemonSet(ctx, set))
	}
	return cluster, errors.Join(errs...)
}

// stateClient is what the cluster state reads through.
type stateClient struct{ client.Client }

// Get gives an empty PersistentVolume for one that is gone. The state asks only for its driver, to count a node's
// volumes, and would otherwise refuse the whole node.
func (c stateClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	err := c.Client.Get(ctx, key, into, options...)
	if _, isVolume := into.(*corev1.PersistentVolume); isVolume && !IsReadFailure(err) {
		return client.IgnoreNotFound(err)
	}
	return err
}

// List does not copy pods, as the state only reads them.
func (c stateClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	if _, isPods := into.(*corev1.PodList); isPods {
		options = append([]client.ListOption{client.UnsafeDisableDeepCopy}, options...)
	}
	return c.Client.List(ctx, into, options...)
}
