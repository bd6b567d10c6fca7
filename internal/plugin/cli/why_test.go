package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
)

func pendingPod(namespace, name, app, cpu string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(cpu)}}}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}},
	}
}

func podEvent(pod, component, reason, message string, age time.Duration) *corev1.Event {
	return &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: pod + reason}, Reason: reason, Message: message,
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: pod, UID: types.UID(pod)},
		Source:         corev1.EventSource{Component: component}, LastTimestamp: metav1.NewTime(time.Now().Add(-age))}
}

// stuckCluster has a pool of t3 types, a tainted one, two pods that are too large, and one that fits.
func stuckCluster(more ...client.Object) *fake.ClientBuilder {
	class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: "main"}}
	class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}
	class.Status.Subnets = []awsv1.Subnet{{ID: "subnet-1", Zone: "us-east-1a", ZoneID: "use1-az1"}}
	small := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "small"}}
	small.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "main"}
	small.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	small.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	tainted := small.DeepCopy()
	tainted.Name, tainted.Spec.Template.Spec.Taints = "ci", []corev1.Taint{{Key: "ci", Effect: corev1.TaintEffectNoSchedule}}
	small.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: awsv1.LabelInstanceFamily, Operator: "In", Values: []string{"t3"}}}
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}}
	return fake.NewClientBuilder().WithObjects(more...).
		WithObjects(class, small, tainted, web, pendingPod("shop", "web-1", "web", "9"), pendingPod("shop", "web-2", "web", "9"), pendingPod("shop", "cart", "cart", "1")).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Event{}, "involvedObject.kind", func(client.Object) []string { return []string{"Pod"} }).
		WithIndex(&corev1.Event{}, "involvedObject.name", func(o client.Object) []string { return []string{o.(*corev1.Event).InvolvedObject.Name} })
}

func TestWhyGivesTheCauseTheFixAndATableOfPools(t *testing.T) {
	got := execute(t, stuckCluster().Build(), "", "why", "web-1", "-n", "shop")
	t.Log("\n" + got.Stdout)
	NewWithT(t).Expect(got).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(
		HavePrefix("shop/web-1: stuck (Resources)\n  Cause  The pod requests 9 cpu"),
		ContainSubstring("Lower the request to 7910m.\n         Rehearsed: it places 1 pod"),
		MatchRegexp(`small +resources +1,\d\d\d -> 7 -> 0 +pool requirements, resources\n +ci +taints +1,\d\d\d -> 0`),
		ContainSubstring("Not known from here:\n"), Not(ContainSubstring("EC2's quotas"))))))
}

func TestWhySelectsPods(t *testing.T) {
	g := NewWithT(t)
	running := pendingPod("shop", "web-0", "web", "12")
	running.Spec.NodeName = "node-1"
	cluster := stuckCluster(running, pendingPod("other", "batch", "web", "12")).Build()
	pods := func(code int, args ...string) [][]string {
		got := execute(t, cluster, "", append([]string{"why", "-o", "json"}, args...)...)
		g.Expect(got.Code).To(Equal(code), got.Stderr)
		var report whyReport
		g.Expect(json.Unmarshal([]byte(got.Stdout), &report)).To(Succeed())
		g.Expect(report.APIVersion).To(Equal("plumbline/v1"))
		return lo.Map(report.Groups, func(group whypod.Group, _ int) []string { return group.Pods })
	}
	g.Expect(pods(exitFindings, "deploy/web", "-n", "shop")).To(Equal([][]string{{"web-1", "web-2"}}))
	g.Expect(pods(exitFindings, "-A")).To(Equal([][]string{{"batch"}, {"cart"}, {"web-1", "web-2"}}))
	g.Expect(pods(exitClean, "pod/cart", "-n", "shop")).To(Equal([][]string{{"cart"}}))
	g.Expect(pods(exitClean, "-n", "empty")).To(BeEmpty())
	g.Expect(execute(t, cluster, "", "why", "web-0", "-n", "shop")).To(Equal(result{exitClean, "shop/web-0: The pod has a node: node-1.\n", ""}))
	g.Expect(execute(t, cluster, "", "__complete", "why", "-n", "shop", "").Stdout).To(HavePrefix("cart\nweb-1\nweb-2\n:"))
	g.Expect(execute(t, cluster, "", "__complete", "why", "-n", "shop", "deploy/").Stdout).To(HavePrefix("deploy/web\n:"))
}

func TestWhyShowsWhatOnlyTheControllerKnows(t *testing.T) {
	g := NewWithT(t)
	failed := podEvent("cart", "karpenter", "FailedScheduling", "Failed to schedule pod, no offering", 3*time.Minute)
	why := func(events ...client.Object) result {
		return execute(t, stuckCluster(events...).Build(), "", "why", "cart", "-n", "shop")
	}

	g.Expect(why(failed.DeepCopy())).To(And(HaveField("Code", exitFindings), HaveField("Stdout", MatchRegexp(`cannot tell why. Karpenter says: \(3m\S* ago\) no offering`))))
	g.Expect(why(failed.DeepCopy(), podEvent("cart", "plumbline", "SchedulingExplained", "EC2 has no \x1b[2Jcapacity", time.Minute))).To(
		And(HaveField("Code", exitFindings), HaveField("Stdout", MatchRegexp(`The controller said, \S+ ago: EC2 has no \\x1b\[2Jcapacity`))))
	g.Expect(why(failed.DeepCopy(), podEvent("cart", "karpenter", "Nominated", "", time.Second)).Code).To(Equal(exitClean))
	g.Expect(why(podEvent("cart", "default-scheduler", "FailedScheduling", "", time.Second)).Code).To(Equal(exitClean))
}

func TestWhyTakesInstanceTypesFromAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "types.json")
	lo.Must0(os.WriteFile(path, lo.Must(json.Marshal(map[string]any{"InstanceTypes": catalog.InstanceTypes()[:3]})), 0o600))
	NewWithT(t).Expect(execute(t, stuckCluster().Build(), "", "why", "cart", "-n", "shop", "--instance-types", path).Stdout).To(And(
		MatchRegexp(`ci +taints +3 -> 0`), Not(ContainSubstring("embedded"))))
}

func TestWhyNamesWhatKeepsItFromRunning(t *testing.T) {
	g := NewWithT(t)
	forbidding := func(forbidden func(client.ObjectList) bool) client.Reader {
		return stuckCluster().WithInterceptorFuncs(interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if forbidden(list) {
				return apierrors.NewForbidden(corev1.Resource("things"), "", errors.New("no"))
			}
			return c.List(ctx, list, opts...)
		}}).Build()
	}
	noPods := forbidding(func(list client.ObjectList) bool { _, ok := list.(*corev1.PodList); return ok })
	for want, args := range map[string][]string{
		`pods "gone" not found`:     {"gone"},
		`cannot explain a "svc"`:    {"svc/web"},
		"no name after the slash":   {"deploy/"},
		"not both":                  {"web-1", "-A"},
		"--instance-types: open":    {"web-1", "--instance-types", filepath.Join(t.TempDir(), "absent")},
		"pods: things is forbidden": {"deploy/web"},
	} {
		g.Expect(execute(t, noPods, "", append([]string{"why", "-n", "shop"}, args...)...)).To(
			And(HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", ContainSubstring(want))))
	}
	noEvents := forbidding(func(list client.ObjectList) bool { _, ok := list.(*corev1.EventList); return ok })
	g.Expect(execute(t, noEvents, "", "why", "web-1", "-n", "shop")).To(
		And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring("what the controller has said: things is forbidden"))))
}
