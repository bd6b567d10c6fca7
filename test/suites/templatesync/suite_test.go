package templatesync_test

import (
	"context"
	"sync"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/agent"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestTemplateSync(t *testing.T) { Run(t, "Template sync") }

const (
	modeAnnotation = "plumbline/template-sync"
	diverged       = "plumbline_nodes_diverged"
	unconverged    = "plumbline_nodeclaims_unconverged"
	// soon bounds a wait for something that involves no launch.
	soon = "30s"
)

var taints = templatetest.Taints

// teamPool has the label team=a, the annotation owner=ops and the taint dedicated=a:NoSchedule.
func teamPool(name, class, mode string) *karpv1.NodePool {
	pool := NodePool(name, class)
	pool.Spec.Template.Labels = map[string]string{"team": "a"}
	pool.Spec.Template.Annotations = map[string]string{"owner": "ops"}
	pool.Spec.Template.Spec.Taints = taints("dedicated=a:NoSchedule")
	if mode != "" {
		pool.Annotations = map[string]string{modeAnnotation: mode}
	}
	return pool
}

// anyTaint lets a workload run whatever a spec does to its pool.
func anyTaint(pod *corev1.PodTemplateSpec) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
	Tolerating("evict")(pod)
}

// launch creates the objects, and returns the given number of nodes for each NodePool among them, in their order.
func launch(count int32, objects ...client.Object) []corev1.Node {
	GinkgoHelper()
	CreateReady(objects...)
	var waits []func() []corev1.Node
	for _, object := range objects {
		if pool, isPool := object.(*karpv1.NodePool); isPool {
			workload := Pods(pool.Name, count, OnPool(pool.Name), OnePerNode(), anyTaint)
			Create(workload)
			waits = append(waits, func() []corev1.Node { return Bound(workload) })
		}
	}
	return lo.FlatMap(waits, func(wait func() []corev1.Node, _ int) []corev1.Node { return wait() })
}

func editTemplate(pool *karpv1.NodePool, change func(*karpv1.NodeClaimTemplate)) {
	GinkgoHelper()
	Edit(pool, func(pool *karpv1.NodePool) { change(&pool.Spec.Template) })
}

func relabel(value string) func(*karpv1.NodeClaimTemplate) {
	return func(template *karpv1.NodeClaimTemplate) { template.Labels["team"] = value }
}

func setMode(pool *karpv1.NodePool, mode string) {
	GinkgoHelper()
	Edit(pool, func(pool *karpv1.NodePool) { pool.Annotations[modeAnnotation] = mode })
}

// taintsOf is for Eventually. It leaves out the taints that Kubernetes puts on a new node for a moment.
func taintsOf(node corev1.Node) func() []corev1.Taint {
	return func() []corev1.Taint { return settledTaints(Get(&node)) }
}

func settledTaints(node *corev1.Node) []corev1.Taint {
	return lo.Reject(node.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		return taint.Key == corev1.TaintNodeNotReady || taint.Key == agent.Uninitialized.Key
	})
}

func labelsOf(node corev1.Node) func() map[string]string {
	return func() map[string]string { return Get(&node).Labels }
}

func teams() []string { return Values(Nodes(), "team") }

func providerIDs() []string {
	return lo.Map(Claims(), func(claim karpv1.NodeClaim, _ int) string { return claim.Status.ProviderID })
}

// driftReasons is for Eventually.
func driftReasons(pool string) func() []string {
	return func() []string {
		return lo.FilterMap(Claims(pool), func(claim karpv1.NodeClaim, _ int) (string, bool) {
			condition := claim.StatusConditions().Get(karpv1.ConditionTypeDrifted)
			return lo.FromPtr(condition).Reason, condition != nil
		})
	}
}

// watchForDrift sees every version of every claim. The function that it returns lists those that were ever drifted or deleted.
func watchForDrift() func() []string {
	GinkgoHelper()
	var claims karpv1.NodeClaimList
	Expect(Cluster.Client.List(context.Background(), &claims)).To(Succeed())
	watcher, err := Cluster.Client.Watch(context.Background(), &claims, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: claims.ResourceVersion}})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(watcher.Stop)

	var seen sync.Map
	go func() {
		for event := range watcher.ResultChan() {
			if claim, ok := event.Object.(*karpv1.NodeClaim); ok && (claim.DeletionTimestamp != nil || claim.StatusConditions().Get(karpv1.ConditionTypeDrifted) != nil) {
				seen.Store(claim.Name, true)
			}
		}
		seen.Store("the watch ended early, and proves nothing", true)
	}()
	return func() []string {
		var names []string
		for name := range seen.Range {
			names = append(names, name.(string))
		}
		return names
	}
}
