package cli

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
)

// A podWorld is a fleet with workloads whose pods have waited for two minutes.
type podWorld struct{ *fleettest.Fleet }

func newPodWorld() podWorld {
	w := podWorld{fleettest.New(fleettest.Catalog())}
	w.EditClass(func(spec *awsv1.EC2NodeClassSpec) {
		spec.SubnetSelectorTerms, spec.SecurityGroupSelectorTerms = []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"a": "b"}}}, []awsv1.SecurityGroupSelectorTerm{{ID: "sg-1"}}
	})
	w.Class.Status.Conditions = []status.Condition{{Type: status.ConditionReady, Status: metav1.ConditionTrue}}
	return w
}

// pool has only the given types.
func (w podWorld) pool(name string, instanceTypes ...string) *karpv1.NodePool {
	pool := w.Pool(name)
	pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, instanceTypes...)
	pool.Spec.Template.Spec.ExpireAfter, pool.Spec.Disruption.ConsolidationPolicy = karpv1.MustParseNillableDuration("720h"), karpv1.ConsolidationPolicyWhenEmpty
	return pool
}

func requesting(requests ...string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "pause", Resources: templatetest.Pod(requests...).Spec.Containers[0].Resources}}}
}

// deploy adds a Deployment of the namespace "shop", and its pending pods. edit may be nil.
func (w podWorld) deploy(name string, replicas int32, edit func(*corev1.PodSpec), requests ...string) []*corev1.Pod {
	labels := map[string]string{"app": name}
	d := &appsv1.Deployment{Namespace: "shop", Name: name, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{Labels: labels, Spec: requesting(requests...)}}}
	if edit != nil {
		edit(&d.Spec.Template.Spec)
	}
	return w.roll(d)
}

// roll adds a Deployment with what Kubernetes would make of it.
func (w podWorld) roll(d *appsv1.Deployment) (pods []*corev1.Pod) {
	d.UID = types.UID(d.Namespace + "/" + d.Name)
	template := *d.Spec.Template.DeepCopy()
	template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "5fdf4"
	set := &appsv1.ReplicaSet{Namespace: d.Namespace, Name: d.Name + "-5fdf4", UID: d.UID + "-set", Labels: template.Labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
		Spec:            appsv1.ReplicaSetSpec{Replicas: d.Spec.Replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template}}
	w.Objects = append(w.Objects, d, set)
	for i := range *d.Spec.Replicas {
		pods = append(pods, w.waiting(set, "ReplicaSet", fmt.Sprint(set.Name, "-", i), template))
	}
	return pods
}

func (w podWorld) waiting(owner client.Object, kind, name string, template corev1.PodTemplateSpec) *corev1.Pod {
	born := metav1.NewTime(time.Now().Add(-2 * time.Minute))
	pod := &corev1.Pod{Namespace: owner.GetNamespace(), Name: name, UID: types.UID(name), Labels: template.Labels, CreationTimestamp: born, Spec: *template.Spec.DeepCopy(),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))},
		Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, LastTransitionTime: born}}}}
	for i := range pod.Spec.Containers {
		own := &pod.Spec.Containers[i].Resources
		own.Requests = lo.Assign(own.Limits, own.Requests)
	}
	w.Objects = append(w.Objects, pod)
	return pod
}

func bindTo(pod *corev1.Pod, node string) {
	pod.Spec.NodeName, pod.Status = node, corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
}

// apply adds a file's objects, as the controllers would leave them. It returns the pods.
func (w podWorld) apply(path string) (pods []*corev1.Pod) {
	for document := range bytes.SplitSeq(lo.Must(os.ReadFile(path)), []byte("\n---\n")) {
		object, _ := lo.Must2(scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil))
		switch object := object.(type) {
		case *appsv1.Deployment:
			pods = append(pods, w.roll(object)...)
			continue
		case *awsv1.EC2NodeClass:
			object.Status = *w.Class.Status.DeepCopy()
		case *karpv1.NodePool:
			object.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
			object.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
		}
		w.Objects = append(w.Objects, object.(client.Object))
	}
	return pods
}

func (w podWorld) reader() client.Reader {
	involved := func(field func(corev1.ObjectReference) string) client.IndexerFunc {
		return func(o client.Object) []string { return []string{field(o.(*corev1.Event).InvolvedObject)} }
	}
	return fake.NewClientBuilder().WithObjects(lo.Map(w.Objects, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })...).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Event{}, "reason", func(o client.Object) []string { return []string{o.(*corev1.Event).Reason} }).
		WithIndex(&corev1.Event{}, "involvedObject.kind", involved(func(r corev1.ObjectReference) string { return r.Kind })).
		WithIndex(&corev1.Event{}, "involvedObject.name", involved(func(r corev1.ObjectReference) string { return r.Name })).Build()
}

// answers are those of `why -A`, by their workloads' names. The patience keeps a busy machine from changing them.
func (w podWorld) answers(t *testing.T, patience time.Duration) map[string]whypod.Group {
	ctx, picture := cluster.Take(instancetypes.WithDefaults(t.Context()), cluster.Sources{Reader: w.reader(),
		Catalog: func() (*instancetypes.Provider, error) { return fleettest.Catalog(), nil }})
	return lo.KeyBy(lo.Must(whypod.Pods(ctx, picture, whypod.Question{Patience: patience})).Groups, func(g whypod.Group) string { return g.Explanation.Workload.Name })
}

// text runs `why -A`.
func (w podWorld) text(t *testing.T) string {
	t.Helper()
	got := executeOnce(t, w.reader(), "", "why", "-A")
	t.Log("\n" + got.Stdout + got.Stderr)
	return got.Stdout
}

// rehearsed matches a fix that says the words, and that has placed so many pods in a rehearsal.
func rehearsed(words string, pods int) OmegaMatcher {
	return And(HaveField("Text", ContainSubstring(words)), HaveField("Rehearsed", And(Not(BeNil()), HaveField("PlacedPods", pods))))
}

func advised(words string) OmegaMatcher {
	return And(HaveField("Text", ContainSubstring(words)), HaveField("Rehearsed", BeNil()), HaveField("Unrehearsed", HavePrefix("Not rehearsed")))
}
