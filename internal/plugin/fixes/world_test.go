package fixes_test

import (
	"context"
	"fmt"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// world has the pool "main", of m5.xlarge nodes, under the official controller.
type world struct {
	*WithT
	*fleettest.Fleet
	t          testing.TB
	pool       *karpv1.NodePool
	controller *corev1.Container
	redacted   bool
}

func newWorld(t testing.TB) *world {
	w := over(t, fleettest.New(fleettest.Catalog()))
	w.pool = w.Pool("main")
	w.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.xlarge")
	// The API server gives a stored pool this default, and it is part of the hash.
	w.pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("720h")
	return w
}

func over(t testing.TB, fleet *fleettest.Fleet) *world {
	deployment := &appsv1.Deployment{Namespace: "kube-system", Name: "karpenter"}
	deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: "controller", Image: "public.ecr.aws/karpenter/controller", Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}}}}
	fleet.Class.Status.Conditions = []status.Condition{{Type: status.ConditionReady, Status: metav1.ConditionTrue}}
	fleet.Class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"cluster": "shop"}}}
	fleet.Class.Spec.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{ID: "sg-1"}}
	fleet.Objects = append(fleet.Objects, deployment)
	return &world{WithT: NewWithT(t), Fleet: fleet, t: t, controller: &deployment.Spec.Template.Spec.Containers[0]}
}

func (w *world) node(name string) fleettest.Machine {
	return w.Node(w.pool, name, "m5.xlarge", fleettest.Zones[0])
}

// waiting adds a bare pod that has no node.
func (w *world) waiting(name string, requests ...string) *corev1.Pod {
	pod := w.Pod(fleettest.Machine{Node: &corev1.Node{}}, name, requests...)
	pod.Spec.Containers[0].Name, pod.Status = "app", corev1.PodStatus{Phase: corev1.PodPending}
	return pod
}

// own makes the pods a workload's, with the first one's spec as its template. Admission has given each a toleration.
func (w *world) own(workload client.Object, pods ...*corev1.Pod) {
	name, kind := workload.GetName(), snapshot.KindOf(workload).Kind
	labels, replicas := map[string]string{"app": name}, new(int32(len(pods)))
	template := corev1.PodTemplateSpec{Labels: labels, Spec: *templatetest.Pod().Spec.DeepCopy()}
	for i, pod := range pods {
		pod.Spec.Containers[0].Name, pod.Spec.Containers[0].Env = "app", []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}
		if i == 0 {
			template.Spec, template.Annotations = *pod.Spec.DeepCopy(), lo.Assign(pod.Annotations)
			template.Spec.NodeName = ""
		}
		owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}
		if pod.Labels = lo.Assign(labels); kind == "Deployment" {
			owner.Kind, owner.Name, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "ReplicaSet", name+"-abc", "abc"
		}
		pod.Name, pod.OwnerReferences = fmt.Sprint(name, "-", i), []metav1.OwnerReference{owner}
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, admitted)
	}
	switch workload := workload.(type) {
	case *appsv1.Deployment:
		workload.Spec.Replicas, workload.Spec.Selector, workload.Spec.Template = replicas, &metav1.LabelSelector{MatchLabels: labels}, template
	case *appsv1.StatefulSet:
		workload.Spec.Replicas, workload.Spec.Selector, workload.Spec.Template = replicas, &metav1.LabelSelector{MatchLabels: labels}, template
	}
	workload.SetNamespace("shop")
	w.Objects = append(w.Objects, workload)
}

var admitted = corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}

func (w *world) trial() (context.Context, *fixes.Trial) {
	ctx, picture := cluster.Take(instancetypes.WithDefaults(w.t.Context()), cluster.Sources{Reader: w.Reader(),
		Catalog: func() (*instancetypes.Provider, error) { return fleettest.Catalog(), nil }})
	picture.Redacted = w.redacted
	return ctx, lo.Must(fixes.NewTrial(ctx, picture))
}

func (w *world) try(fix diagnose.Fix) fixes.Result {
	ctx, trial := w.trial()
	result, err := trial.Of(ctx, fix)
	w.ExpectWithOffset(1, err).NotTo(HaveOccurred())
	return result
}

func patch(object diagnose.Object, merge string) diagnose.Fix {
	return diagnose.Fix{Patches: []diagnose.Patch{{Object: object, Merge: lo.Must(yaml.YAMLToJSON([]byte(merge)))}}}
}

func allowing(pool, types string) diagnose.Fix {
	return patch(diagnose.Pool(pool), `{spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]},
		{key: node.kubernetes.io/instance-type, operator: In, values: [`+types+`]}]}}}}`)
}

// counts is an effect without its price.
func counts(r fixes.Result) diagnose.Effect {
	effect := *r.Fix.Rehearsed
	effect.Hourly = nil
	return effect
}
