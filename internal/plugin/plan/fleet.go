package plan

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// fleet is the cluster as it stands. Its objects are the snapshot's own, and are never changed.
type fleet struct {
	snapshot.Fleet
	snapshot *snapshot.Snapshot
	// workloads has the DaemonSets and pods to judge by: the snapshot's, unless the input changes them.
	workloads client.Reader
	others    *others
	oracle    *drift.Oracle
	today     configuration
	// stored has the pools and classes as the API server holds them.
	stored map[diagnose.Object]map[string]any
	// unusable are those of them that Karpenter cannot use, and that today lacks.
	unusable map[diagnose.Object]error
	// claims are in order of pool and name.
	claims []*karpv1.NodeClaim

	// podsByNode is read when first needed. Many plans need no pod.
	podsByNode map[string][]*corev1.Pod
	// liveControllers is set if several changes are played that bring no supporting object.
	liveControllers *workloads.Controllers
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
	f := &fleet{snapshot: view, workloads: view, others: &others{}, oracle: drift.NewOracle(), stored: map[diagnose.Object]map[string]any{}, unusable: map[diagnose.Object]error{},
		today: configuration{map[string]*karpv1.NodePool{}, map[string]*awsv1.EC2NodeClass{}}}
	for _, kind := range []string{diagnose.KindPool, diagnose.KindClass} {
		objects, err := view.Stored(ctx, blank(kind))
		if err != nil {
			return nil, snapshot.ListError(lo.Ternary(kind == diagnose.KindPool, "NodePools", "EC2NodeClasses"), err)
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
	var err error
	if f.Fleet, err = view.Fleet(ctx); err == nil {
		f.claims, err = view.Claims(ctx)
	}
	return f, err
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

// podsOf needs readWorkloads.
func (f *fleet) podsOf(claim *karpv1.NodeClaim) []*corev1.Pod {
	if node := f.NodeOf(claim); node != nil {
		return f.podsByNode[node.Name]
	}
	return nil
}

func identify(content map[string]any) diagnose.Object {
	object := unstructured.Unstructured{Object: content}
	return diagnose.Object{Kind: object.GetKind(), Name: object.GetName()}
}
