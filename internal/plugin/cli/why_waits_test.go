package cli

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestWhyNamesAWorkloadThatCannotCreateItsPods(t *testing.T) {
	g := NewWithT(t)
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "api"}}}
	replicas := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "api-1", OwnerReferences: []metav1.OwnerReference{{Kind: "Deployment", Name: "api", Controller: new(true)}}},
		Spec:       appsv1.ReplicaSetSpec{Template: template},
		Status:     appsv1.ReplicaSetStatus{Conditions: []appsv1.ReplicaSetCondition{{Status: "True", Reason: "FailedCreate", Message: "exceeded quota: q"}}}}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "db"},
		Spec: appsv1.StatefulSetSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template}}
	why := func(args []string, more ...client.Object) result {
		return execute(t, stuckCluster(append(more, replicas.DeepCopy(), set.DeepCopy())...).Build(), "", append([]string{"why"}, args...)...)
	}
	refused := func() client.Object {
		return podEvent("db", "statefulset-controller", "FailedCreate", "no PriorityClass with name high", time.Minute)
	}

	g.Expect(why([]string{"-n", "team"})).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(
		HavePrefix("team/deployment/api: stuck (FailedCreate)"), ContainSubstring("exceeded quota: q"), ContainSubstring("Raise that ResourceQuota")))))
	g.Expect(why([]string{"sts/db", "-n", "shop"}, refused())).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring("Create that PriorityClass"))))
	g.Expect(why([]string{"sts/db", "-n", "shop"}, refused(), podEvent("db", "statefulset-controller", "SuccessfulCreate", "", time.Second)).Code).To(Equal(exitClean))
	g.Expect(why([]string{"deploy/web", "-n", "shop"}, refused()).Stdout).NotTo(ContainSubstring("FailedCreate"))
}

func TestWhyDoesNotExitCleanWhileAPodWaitsForGood(t *testing.T) {
	for says, change := range map[string]func(*corev1.Pod){
		"schedulerName":        func(pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Status.Conditions = "volcano", nil },
		"owns that gate":       func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} },
		"a node that is gone":  func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "old" },
		"Karpenter is running": func(*corev1.Pod) {},
		"does not manage": func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "karpenter.sh/nodepool", Operator: "DoesNotExist"}}}}}}}
		},
	} {
		why := func(age time.Duration) result {
			pod := pendingPod("shop", "api", "api", "1")
			pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
			change(pod)
			return execute(t, stuckCluster(pod).Build(), "", "why", "api", "-n", "shop")
		}
		g := NewWithT(t)
		g.Expect(why(time.Hour)).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring(says))))
		g.Expect(why(-time.Hour).Code).To(Equal(exitClean), says) // it stays young however slow the test is
	}
}

func TestWhyServesSomeoneWhoCanReadOnlyTheirNamespace(t *testing.T) {
	g := NewWithT(t)
	why := func(events ...client.Object) result {
		reader := stuckCluster(events...).WithInterceptorFuncs(interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if new(client.ListOptions).ApplyOptions(opts).Namespace != "shop" {
				return apierrors.NewForbidden(corev1.Resource("things"), "", errors.New("no"))
			}
			return c.List(ctx, list, opts...)
		}}).Build()
		return execute(t, reader, "", "why", "deploy/web", "-n", "shop")
	}
	told := podEvent("web-2", "plumbline", "SchedulingExplained", "No node for this pod: it is too large.", time.Minute)
	told.Annotations = map[string]string{"plumbline/cause": "Resources"}
	g.Expect(why(told)).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(HavePrefix("shop/web-1 and 1 more: stuck (Resources)"),
		ContainSubstring("it is too large"), ContainSubstring("nodes, NodePools and the rest of the cluster"), ContainSubstring("forbidden")))))
	g.Expect(why(podEvent("web-1", "karpenter", "FailedScheduling", "no type", time.Minute))).To(
		And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring("no type"))))
}

func TestWhyPatchesTheWorkloadWithoutWhatAdmissionAddedToThePod(t *testing.T) {
	g := NewWithT(t)
	pod := pendingPod("shop", "api-x-1", "api", "9")
	pod.Spec.Containers[0].Name = "main"
	api := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "api"}, Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{Spec: *pod.Spec.DeepCopy()}}}
	pod.Labels["pod-template-hash"], pod.OwnerReferences = "5fdf4", []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "api-5fdf4", Controller: new(true)}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "kube-api-access", MountPath: "/token"}}
	var report whyReport
	g.Expect(json.Unmarshal([]byte(execute(t, stuckCluster(pod, api).Build(), "", "why", pod.Name, "-n", "shop", "-o", "json").Stdout), &report)).To(Succeed())
	patch := report.Groups[0].Explanation.Fixes[0].Patches[0].Workload
	g.Expect(patch).To(And(HaveField("Kind", "Deployment"), HaveField("Name", "api")))
	g.Expect([]byte(patch.Merge)).To(MatchJSON(`{"spec":{"template":{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"7910m"}}}]}}}}`))
}
