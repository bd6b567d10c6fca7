package snapshot

import (
	"strings"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
)

// mapper has the kinds that a command line can name. It asks no server, so that a slip is reported before any read.
var mapper = sync.OnceValue(func() meta.RESTMapper {
	m := meta.NewDefaultRESTMapper(nil)
	add := func(example runtime.Object, scope meta.RESTScope, shortNames ...string) {
		kind := KindOf(example)
		plural, _ := meta.UnsafeGuessKindToResource(kind)
		for _, name := range shortNames {
			m.AddSpecific(kind, plural, kind.GroupVersion().WithResource(name), scope)
		}
		m.Add(kind, scope)
	}
	add(&corev1.Pod{}, meta.RESTScopeNamespace, "po")
	add(&appsv1.Deployment{}, meta.RESTScopeNamespace, "deploy")
	add(&appsv1.StatefulSet{}, meta.RESTScopeNamespace, "sts")
	add(&appsv1.DaemonSet{}, meta.RESTScopeNamespace, "ds")
	add(&appsv1.ReplicaSet{}, meta.RESTScopeNamespace, "rs")
	add(&batchv1.Job{}, meta.RESTScopeNamespace)
	add(&batchv1.CronJob{}, meta.RESTScopeNamespace, "cj")
	add(&policyv1.PodDisruptionBudget{}, meta.RESTScopeNamespace, "pdb")
	add(&karpv1alpha1.NodeOverlay{}, meta.RESTScopeRoot, "overlays", "nodeoverlays")
	add(&corev1.Node{}, meta.RESTScopeRoot, "no")
	add(&karpv1.NodeClaim{}, meta.RESTScopeRoot)
	add(&karpv1.NodePool{}, meta.RESTScopeRoot)
	add(&awsv1.EC2NodeClass{}, meta.RESTScopeRoot, "ec2nc", "ec2ncs")
	return m
})

// KindNamed reads a kind in any of kubectl's spellings, such as deploy or NodePools.karpenter.sh. It returns the zero
// value for one that no command takes.
func KindNamed(name string) schema.GroupVersionKind {
	kind, _ := mapper().KindFor(schema.GroupVersionResource{Resource: schema.ParseGroupResource(name).Resource})
	return kind
}

// ListOf returns the kind of a list of the given kind.
func ListOf(kind schema.GroupVersionKind) schema.GroupVersionKind {
	return kind.GroupVersion().WithKind(kind.Kind + "List")
}

// KindOf gives a list the kind of its items.
func KindOf(object runtime.Object) schema.GroupVersionKind {
	kind := lo.Must(apiutil.GVKForObject(object, scheme.Scheme))
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	return kind
}
