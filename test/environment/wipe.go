package environment

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment/agent"
)

// wiped are the kinds that Reset removes, owners first. Namespaced ones are removed from Namespace only, and the
// managed node stays.
var wiped = [][2]string{
	{"apps/v1", "Deployment"}, {"apps/v1", "ReplicaSet"}, {"apps/v1", "DaemonSet"}, {"apps/v1", "StatefulSet"},
	{"policy/v1", "PodDisruptionBudget"}, {"v1", "Pod"}, {"v1", "PersistentVolumeClaim"}, {"v1", "PersistentVolume"},
	{"storage.k8s.io/v1", "StorageClass"}, {"karpenter.sh/v1", "NodeClaim"}, {"karpenter.sh/v1", "NodePool"},
	{"karpenter.sh/v1alpha1", "NodeOverlay"}, {"karpenter.k8s.aws/v1", "EC2NodeClass"}, {"v1", "Node"}, {"v1", "Event"},
}

// launched are the kinds that Rewind removes.
var launched = [][2]string{{"karpenter.sh/v1", "NodeClaim"}, {"v1", "Node"}, {"v1", "Event"}}

// wipe repeats until a pass finds nothing, because the controller manager may still be creating pods.
func (e *Environment) wipe(ctx context.Context, kinds [][2]string) error {
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		empty := true
		for _, kind := range kinds {
			found, err := e.wipeKind(ctx, schema.FromAPIVersionAndKind(kind[0], kind[1]))
			if err != nil {
				return false, err
			}
			empty = empty && !found
		}
		return empty, nil
	})
}

func (e *Environment) wipeKind(ctx context.Context, kind schema.GroupVersionKind) (found bool, err error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	spareManaged := client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("metadata.name", agent.ManagedNodeName)}
	if err := e.Client.List(ctx, list, client.InNamespace(Namespace), spareManaged); err != nil || len(list.Items) == 0 {
		return false, err
	}
	err = e.Client.DeleteAllOf(ctx, list.Items[0].DeepCopy(), client.InNamespace(Namespace), spareManaged, client.GracePeriodSeconds(0))
	for _, object := range list.Items {
		if len(object.GetFinalizers()) > 0 {
			unblock := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
			err = errors.Join(err, client.IgnoreNotFound(e.Client.Patch(ctx, &object, unblock)))
		}
	}
	return true, err
}
