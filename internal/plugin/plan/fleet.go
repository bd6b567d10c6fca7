package plan

import (
	"cmp"
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
)

// fleet is the cluster as it stands. Its objects are the snapshot's own, and are never changed.
type fleet struct {
	snapshot *snapshot.Snapshot
	// workloads has the DaemonSets and pods to judge by: the snapshot's, unless the input changes them.
	workloads client.Reader
	others    *others
	oracle    *drift.Oracle
	today     configuration
	// stored has the pools and classes as the API server holds them.
	stored map[Object]map[string]any
	// unusable are those of them that Karpenter cannot use, and that today lacks.
	unusable map[Object]error
	// claims are in order of pool and name, and nodes are by provider ID.
	claims []*karpv1.NodeClaim
	nodes  map[string]*corev1.Node

	// podsByNode is read when first needed. Many plans need no pod.
	podsByNode map[string][]*corev1.Pod
}

// configuration is the pools and classes, by name, before or after a change.
type configuration struct {
	pools   map[string]*karpv1.NodePool
	classes map[string]*awsv1.EC2NodeClass
}

func (c configuration) classOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	return c.classes[apis.ClassName(pool)]
}

func (c configuration) put(object client.Object) {
	switch object := object.(type) {
	case *karpv1.NodePool:
		c.pools[object.Name] = object
	case *awsv1.EC2NodeClass:
		c.classes[object.Name] = object
	}
}

func readFleet(ctx context.Context, view *snapshot.Snapshot) (*fleet, error) {
	f := &fleet{snapshot: view, workloads: view, others: &others{}, oracle: drift.NewOracle(), stored: map[Object]map[string]any{}, unusable: map[Object]error{},
		today: configuration{map[string]*karpv1.NodePool{}, map[string]*awsv1.EC2NodeClass{}}}
	for _, kind := range []string{KindPool, KindClass} {
		objects, err := view.Stored(ctx, blank(kind))
		if err != nil {
			return nil, snapshot.ListError(lo.Ternary(kind == KindPool, "NodePools", "EC2NodeClasses"), err)
		}
		for _, content := range objects {
			f.stored[identify(content)] = content
			object, err := decode(content)
			if err != nil {
				f.unusable[identify(content)] = err
				continue
			}
			// Karpenter may not have seen a pool's last edit yet.
			if pool, isPool := object.(*karpv1.NodePool); isPool && pool.Annotations[karpv1.NodePoolHashVersionAnnotationKey] == karpv1.NodePoolHashVersion {
				pool.Annotations[karpv1.NodePoolHashAnnotationKey] = pool.Hash()
			}
			f.today.put(object)
		}
	}
	if err := view.Load(ctx, &karpv1.NodeClaim{}, &corev1.Node{}); err != nil {
		return nil, snapshot.ListError("NodeClaims and Nodes", err)
	}
	f.claims = lo.Must(snapshot.All[karpv1.NodeClaim](ctx, view))
	slices.SortFunc(f.claims, func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(cmp.Compare(poolName(a), poolName(b)), cmp.Compare(a.Name, b.Name))
	})
	f.nodes = lo.KeyBy(lo.Must(snapshot.All[corev1.Node](ctx, view)), func(node *corev1.Node) string { return node.Spec.ProviderID })
	delete(f.nodes, "")
	return f, nil
}

// seeing returns the fleet with other DaemonSets and pods to judge by.
func (f *fleet) seeing(workloads client.Reader) *fleet {
	changed := *f
	changed.workloads = workloads
	return &changed
}

// readWorkloads fills in podsByNode. Pods with no node are under "".
func (f *fleet) readWorkloads(ctx context.Context) error {
	if f.podsByNode != nil {
		return nil
	}
	if err := f.snapshot.Load(ctx, &corev1.Pod{}, &appsv1.DaemonSet{}); err != nil {
		return snapshot.ListError("pods and DaemonSets", err)
	}
	f.podsByNode = lo.GroupBy(lo.Must(snapshot.All[corev1.Pod](ctx, f.snapshot)), func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	return nil
}

// nodeOf returns nil until the claim has registered.
func (f *fleet) nodeOf(claim *karpv1.NodeClaim) *corev1.Node { return f.nodes[claim.Status.ProviderID] }

// podsOf needs readWorkloads.
func (f *fleet) podsOf(claim *karpv1.NodeClaim) []*corev1.Pod {
	if node := f.nodeOf(claim); node != nil {
		return f.podsByNode[node.Name]
	}
	return nil
}

func poolName(claim *karpv1.NodeClaim) string { return claim.Labels[karpv1.NodePoolLabelKey] }

func className(claim *karpv1.NodeClaim) string {
	return apis.ClassName(&karpv1.NodePool{Spec: karpv1.NodePoolSpec{Template: karpv1.NodeClaimTemplate{
		Spec: karpv1.NodeClaimTemplateSpec{NodeClassRef: claim.Spec.NodeClassRef}}}})
}

// holds reads a condition directly, because StatusConditions() writes those that are missing.
func holds(claim *karpv1.NodeClaim, conditionType string) bool {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == conditionType {
			return condition.IsTrue()
		}
	}
	return false
}

func identify(content map[string]any) Object {
	object := unstructured.Unstructured{Object: content}
	return Object{Kind: object.GetKind(), Name: object.GetName()}
}
