package snapshot

import (
	"context"
	"errors"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// State builds what Karpenter's state controllers would have. It sets Karpenter's node count metric, so it is not for
// use inside the controller.
func (s *Snapshot) State(ctx context.Context) (*state.Cluster, error) {
	var (
		claims  karpv1.NodeClaimList
		nodes   corev1.NodeList
		pods    corev1.PodList
		daemons appsv1.DaemonSetList
	)
	if err := s.Load(ctx, &karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &claims, &nodes, &pods, &daemons, &storagev1.CSINode{}); err != nil {
		return nil, err
	}
	errs := []error{s.List(ctx, &claims), s.List(ctx, &nodes), s.List(ctx, &pods, client.UnsafeDisableDeepCopy), s.List(ctx, &daemons)}
	cluster := state.NewCluster(clock.RealClock{}, s, nil)
	for _, claim := range lo.ToSlicePtr(claims.Items) {
		cluster.UpdateNodeClaim(claim)
	}
	for _, node := range lo.ToSlicePtr(nodes.Items) {
		errs = append(errs, cluster.UpdateNode(ctx, node))
	}
	// A node brings in its pods' requests, but not their anti-affinity. A pod may outlive its node.
	for _, pod := range lo.ToSlicePtr(pods.Items) {
		if podutils.HasRequiredPodAntiAffinity(pod) {
			errs = append(errs, client.IgnoreNotFound(cluster.UpdatePod(ctx, pod)))
		}
	}
	for _, set := range lo.ToSlicePtr(daemons.Items) {
		errs = append(errs, cluster.UpdateDaemonSet(ctx, set))
	}
	return cluster, errors.Join(errs...)
}
