package agent

import (
	"context"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
)

// cloudControllerDelay is how long a new node stays uninitialized. Karpenter usually registers it sooner.
const cloudControllerDelay = time.Second

// Uninitialized is the taint that a kubelet adds to its own, and that the cloud node controller removes.
var Uninitialized = corev1.Taint{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule}

// initializeNode does what the cloud node controller does, once, to a node that has its taint.
func (a *Agent) initializeNode(ctx context.Context, name string) error {
	node, err := a.admin.Nodes().Get(ctx, name, metav1.GetOptions{})
	isUninitialized := func(taint corev1.Taint) bool { return taint.MatchTaint(&Uninitialized) }
	if err != nil || !slices.ContainsFunc(node.Spec.Taints, isUninitialized) {
		return err
	}
	instance := a.instance(name)
	// The AZ ID yields to one that is there already. The others do not.
	node.Labels = lo.Assign(map[string]string{awsv1.LabelTopologyZoneID: instance.Zone.ID}, node.Labels, map[string]string{
		corev1.LabelTopologyZone: instance.Zone.Name, corev1.LabelTopologyRegion: instance.Zone.Region(), corev1.LabelInstanceTypeStable: instance.InstanceType,
	})
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isUninitialized)
	_, err = a.admin.Nodes().Update(ctx, node, metav1.UpdateOptions{FieldManager: "aws-cloud-controller-manager"})
	return err
}

// removeNode does what the cloud node lifecycle controller does to the node of an instance that is gone.
func (a *Agent) removeNode(ctx context.Context, name string) error {
	return a.admin.Nodes().Delete(ctx, name, metav1.DeleteOptions{})
}
