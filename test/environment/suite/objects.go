package suite

import (
	"context"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
)

func succeed(err error) {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
}

// Create creates objects for the length of the spec. It never overwrites one, so on a real cluster a spec can only
// change or delete what it made.
func Create(objects ...client.Object) {
	ginkgo.GinkgoHelper()
	for _, object := range objects {
		succeed(Cluster.DefaultNamespace(object))
		succeed(Cluster.Client.Create(context.Background(), object))
		if local == nil {
			ginkgo.DeferCleanup(Delete, object)
		}
	}
}

// CreateReady is Create, but waits for the NodePools among the objects to be Ready before it creates a workload or
// returns. Pods that come before their pool is Ready wait ten seconds for Karpenter's next try.
func CreateReady(objects ...client.Object) {
	ginkgo.GinkgoHelper()
	workloads, others := lo.FilterReject(objects, func(object client.Object, _ int) bool {
		_, isWorkload := object.(*appsv1.Deployment)
		return isWorkload
	})
	Create(others...)
	for _, object := range others {
		if pool, isPool := object.(*karpv1.NodePool); isPool {
			gomega.Eventually(func() bool { return Get(pool).StatusConditions().Root().IsTrue() }).Should(gomega.BeTrue(), "NodePool %s is Ready", pool.Name)
		}
	}
	Create(workloads...)
}

// CreateManifest is Create for the objects of a YAML manifest.
func CreateManifest(manifest string) {
	ginkgo.GinkgoHelper()
	objects, err := environment.Decode(manifest)
	succeed(err)
	for _, object := range objects {
		Create(object)
	}
}

// Delete deletes an object and waits until it is gone.
func Delete(object client.Object) {
	ginkgo.GinkgoHelper()
	succeed(client.IgnoreNotFound(Cluster.Client.Delete(context.Background(), object, client.PropagationPolicy(metav1.DeletePropagationBackground))))
	gomega.Eventually(func() error {
		return Cluster.Client.Get(context.Background(), client.ObjectKeyFromObject(object), object)
	}).Should(gomega.MatchError(apierrors.IsNotFound, "not found"))
}

// Get returns the current version of an object.
func Get[T any, P interface {
	*T
	client.Object
}](object P) P {
	ginkgo.GinkgoHelper()
	current := P(new(T))
	succeed(Cluster.Client.Get(context.Background(), client.ObjectKeyFromObject(object), current))
	return current
}

// Edit changes the current version of an object, in one write.
func Edit[T any, P interface {
	*T
	client.Object
}](object P, change func(P)) {
	ginkgo.GinkgoHelper()
	backoff := retry.DefaultRetry
	backoff.Steps = 50
	succeed(retry.RetryOnConflict(backoff, func() error {
		current := Get(object)
		change(current)
		return Cluster.Client.Update(context.Background(), current)
	}))
}

func list[L client.ObjectList](into L, options ...client.ListOption) L {
	ginkgo.GinkgoHelper()
	succeed(Cluster.Client.List(context.Background(), into, options...))
	return into
}

// Claims returns the NodeClaims of the named pools, or all of them.
func Claims(pools ...string) []karpv1.NodeClaim {
	ginkgo.GinkgoHelper()
	return lo.Filter(list(&karpv1.NodeClaimList{}).Items, func(claim karpv1.NodeClaim, _ int) bool { return inPools(claim.Labels, pools) })
}

// Nodes returns the Nodes of the named pools, or all of them.
func Nodes(pools ...string) []corev1.Node {
	ginkgo.GinkgoHelper()
	return lo.Filter(list(&corev1.NodeList{}).Items, func(node corev1.Node, _ int) bool { return inPools(node.Labels, pools) })
}

func inPools(labels map[string]string, pools []string) bool {
	return len(pools) == 0 || lo.Contains(pools, labels[karpv1.NodePoolLabelKey])
}

// PodsOf returns a workload's pods, but for those that are being deleted.
func PodsOf(workload *appsv1.Deployment) []corev1.Pod {
	ginkgo.GinkgoHelper()
	pods := list(&corev1.PodList{}, client.InNamespace(workload.Namespace), client.MatchingLabels(workload.Spec.Selector.MatchLabels))
	return lo.Filter(pods.Items, func(pod corev1.Pod, _ int) bool { return pod.DeletionTimestamp == nil })
}

// Bound waits until kube-scheduler has bound all of a workload's pods, on initialized nodes where they are
// Karpenter's, and returns the node of each pod.
func Bound(workload *appsv1.Deployment) []corev1.Node {
	ginkgo.GinkgoHelper()
	var nodes []corev1.Node
	gomega.Eventually(func() []corev1.Node {
		byName := lo.KeyBy(Nodes(), func(node corev1.Node) string { return node.Name })
		nodes = lo.FilterMap(PodsOf(workload), func(pod corev1.Pod, _ int) (corev1.Node, bool) {
			node, found := byName[pod.Spec.NodeName]
			return node, found && (node.Spec.ProviderID == "" || node.Labels[karpv1.NodeInitializedLabelKey] == "true")
		})
		return nodes
	}).Should(gomega.WithTransform(func(nodes []corev1.Node) int { return len(nodes) }, gomega.BeEquivalentTo(*Get(workload).Spec.Replicas)),
		"bound pods of %s", workload.Name)
	return nodes
}

// FirstWrite returns the first version of a node.
func FirstWrite(node corev1.Node) *corev1.Node {
	ginkgo.GinkgoHelper()
	gomega.Eventually(Cluster.FirstWrite).WithArguments(node.Name).ShouldNot(gomega.BeNil())
	return Cluster.FirstWrite(node.Name)
}

// Values returns each node's value for a label.
func Values(nodes []corev1.Node, label string) []string {
	return lo.Map(nodes, func(node corev1.Node, _ int) string { return node.Labels[label] })
}

// Messages is for Eventually. It returns the messages of the events with a reason, about the named objects or any.
func Messages(reason string, names ...string) func() []string {
	return func() []string {
		events := list(&corev1.EventList{}, client.MatchingFields{"reason": reason})
		return lo.FilterMap(events.Items, func(event corev1.Event, _ int) (string, bool) {
			return event.Message, len(names) == 0 || lo.Contains(names, event.InvolvedObject.Name)
		})
	}
}

// Drifted is for Eventually and Consistently. It returns the names of the claims that are drifted or being deleted.
func Drifted() []string {
	ginkgo.GinkgoHelper()
	return lo.FilterMap(Claims(), func(claim karpv1.NodeClaim, _ int) (string, bool) {
		return claim.Name, claim.DeletionTimestamp != nil || claim.StatusConditions().Get(karpv1.ConditionTypeDrifted).IsTrue()
	})
}
