package templatetest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
)

// Cluster is an in-memory API server with the indexes that Karpenter's operator sets up.
func Cluster(objects ...client.Object) client.WithWatch {
	// The default tracker also keeps managedFields, which takes most of its time.
	tracker := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	return fake.NewClientBuilder().WithObjectTracker(tracker).WithObjects(objects...).WithStatusSubresource(&karpv1.NodeClaim{}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", index(func(pod *corev1.Pod) string { return pod.Spec.NodeName })).
		WithIndex(&corev1.Node{}, "spec.providerID", index(func(node *corev1.Node) string { return node.Spec.ProviderID })).
		WithIndex(&karpv1.NodeClaim{}, "status.providerID", index(func(claim *karpv1.NodeClaim) string { return claim.Status.ProviderID })).
		Build()
}

func index[T client.Object](value func(T) string) client.IndexerFunc {
	return func(object client.Object) []string {
		typed, _ := object.(T)
		return []string{value(typed)}
	}
}

// Recorder keeps events. Like Karpenter's, it drops those that repeat their DedupeValues.
type Recorder struct {
	lines, seen []string
}

// Publish implements events.Recorder.
func (r *Recorder) Publish(published ...events.Event) {
	for _, event := range published {
		key := fmt.Sprint(event.Reason, event.DedupeValues)
		if len(event.DedupeValues) == 0 || !slices.Contains(r.seen, key) {
			r.seen, r.lines = append(r.seen, key), append(r.lines, event.Reason+": "+event.Message)
		}
	}
}

// Take returns the events since the last call, as "Reason: message".
func (r *Recorder) Take() []string {
	lines := r.lines
	r.lines = nil
	return lines
}
