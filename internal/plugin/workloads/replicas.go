package workloads

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func replicasField(o client.Object) **int32 {
	switch o := o.(type) {
	case *appsv1.Deployment:
		return &o.Spec.Replicas
	case *appsv1.StatefulSet:
		return &o.Spec.Replicas
	case *appsv1.ReplicaSet:
		return &o.Spec.Replicas
	case *corev1.ReplicationController:
		return &o.Spec.Replicas
	}
	return nil
}

// Replicas returns 0 and false for nil, and for a kind that has no such field.
func Replicas(o client.Object) (int, bool) {
	if field := replicasField(o); field != nil {
		return int(lo.FromPtrOr(*field, 1)), true
	}
	return 0, false
}

func withReplicas(o client.Object, count int) client.Object {
	o = o.DeepCopyObject().(client.Object)
	*replicasField(o) = new(int32(count))
	return o
}

// Scaled returns a workload with its replicas multiplied, and rounded up.
func Scaled(o client.Object, factor float64) client.Object {
	count, _ := Replicas(o)
	// In binary, 50 times 1.1 is a hair above 55.
	exact := float64(count) * factor * (1 - 1e-12)
	return withReplicas(o, int(min(math.Ceil(exact), math.MaxInt32)))
}

// Autoscaled returns an applied workload with the count at which its autoscaler leaves it. The load is taken to stay as
// it is. live and hpa may be nil, and written is the manifest. The note is set if the count dips on the way.
func Autoscaled(live, written, applied client.Object, hpa *autoscalingv2.HorizontalPodAutoscaler) (settled client.Object, note string) {
	stored, counted := Replicas(applied)
	if !counted {
		return applied, ""
	}
	asked := *replicasField(written)
	// An autoscaler leaves a workload of no replicas alone.
	if stored == 0 || hpa == nil && (asked != nil || !scaledByAnother(live)) {
		return applied, ""
	}
	count := stored
	today, exists := Replicas(live)
	if exists {
		count = max(today, int(lo.FromPtr(asked)))
	}
	if hpa != nil {
		count = max(min(count, int(hpa.Spec.MaxReplicas)), int(lo.FromPtrOr(hpa.Spec.MinReplicas, 1)))
	}
	if stored < min(today, count) {
		note = fmt.Sprintf("Applying it takes spec.replicas from %d to %d, until its autoscaler raises that again. The plan counts %d.", today, stored, count)
	}
	return withReplicas(applied, count), note
}

// scaledByAnother finds an autoscaler of any make by its writes.
func scaledByAnother(live client.Object) bool {
	return live != nil && slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "scale" && !strings.HasPrefix(entry.Manager, "kubectl")
	})
}
