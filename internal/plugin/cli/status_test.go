package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/plugin/status"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// statusScene is a healthy cluster, until a test adds to it.
type statusScene struct {
	*fleettest.Fleet
	pool       *karpv1.NodePool
	controller *appsv1.Deployment
}

func newStatusScene() *statusScene {
	s := &statusScene{Fleet: fleettest.New(fleettest.Catalog()), controller: &appsv1.Deployment{Namespace: "kube-system", Name: "karpenter"}}
	s.controller.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "karpenter"}}
	s.controller.Spec.Template.Spec.Containers = []corev1.Container{{Name: "controller", Image: "public.ecr.aws/karpenter/controller:1.15.0",
		Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE", Value: "karpenter"}, {Name: "CLUSTER_NAME", Value: "test"}}}}
	s.Objects = append(s.Objects, s.controller)
	s.pool = s.Pool("main")
	s.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.large")
	s.busyNode("steady")
	return s
}

func (s *statusScene) busyNode(name string) fleettest.Machine {
	m := s.Node(s.pool, name, "m5.large", fleettest.Zones[0])
	s.Pod(m, name, "cpu=1500m")
	return m
}

// blockedNode has a pod that its budget will not let go.
func (s *statusScene) blockedNode(name string) fleettest.Machine {
	s.Budget(name, name, 0)
	return s.busyNode(name)
}

func (s *statusScene) removed(name, reason string, ago time.Duration) {
	s.Objects = append(s.Objects, &corev1.Event{Namespace: "default", Name: name, Reason: apis.ReasonNodeRemoved, LastTimestamp: metav1.NewTime(time.Now().Add(-ago)),
		Annotations: map[string]string{apis.RemovedClaimAnnotation: name, apis.RemovalAnnotation: reason}, InvolvedObject: corev1.ObjectReference{Kind: "NodePool", Name: "main"}})
}

// lived records a node that the official controller launched some time ago, and removed a minute later.
func (s *statusScene) lived(name, reason string, ago time.Duration) {
	for i, said := range [][2]string{{"Launched", "-> True"}, {"DisruptionTerminating", "Disrupting NodeClaim: " + reason}} {
		s.Objects = append(s.Objects, &corev1.Event{Namespace: "default", Name: name + said[0], Reason: said[0], Message: said[1],
			LastTimestamp: metav1.NewTime(time.Now().Add(time.Duration(i)*time.Minute - ago)), InvolvedObject: corev1.ObjectReference{Kind: "NodeClaim", Name: name}})
	}
}

// server is for a reader that wraps it, through which pools are listed as unstructured objects.
func (s *statusScene) server() client.Reader {
	return fake.NewClientBuilder().WithObjects(lo.Map(s.Objects, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })...).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Event{}, "reason", func(o client.Object) []string { return []string{o.(*corev1.Event).Reason} }).
		WithIndex(&corev1.Event{}, "involvedObject.kind", func(o client.Object) []string { return []string{o.(*corev1.Event).InvolvedObject.Kind} }).
		WithIndex(&corev1.Event{}, "involvedObject.name", func(o client.Object) []string { return []string{o.(*corev1.Event).InvolvedObject.Name} }).Build()
}

// fewTypes is a flag that saves each run the time to decode the whole catalogue.
func fewTypes(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "types.json")
	kept := lo.Filter(catalog.InstanceTypes(), func(it ec2types.InstanceTypeInfo, _ int) bool { return it.InstanceType == "m5.large" })
	lo.Must0(os.WriteFile(path, lo.Must(json.Marshal(map[string]any{"InstanceTypes": kept})), 0o600))
	return "--instance-types=" + path
}

func statusOf(t *testing.T, reader client.Reader, code int, args ...string) (report statusReport) {
	t.Helper()
	got := execute(t, reader, "", append([]string{"status", "-o", "json"}, args...)...)
	NewWithT(t).Expect(got.Code).To(Equal(code), got.Stdout+got.Stderr)
	NewWithT(t).Expect(json.Unmarshal([]byte(got.Stdout), &report)).To(Succeed())
	return report
}

// newsOf returns the lines that are not OK.
func newsOf(report statusReport) []string {
	return lo.FilterMap(report.Lines, func(l status.Line, _ int) (string, bool) {
		return fmt.Sprintf("%s %s: %s", l.Level, l.Topic, l.Summary), l.Level != status.OK
	})
}

// expectCommandsToWork runs each line's command as it is printed. That of a problem must find the problem.
func expectCommandsToWork(t *testing.T, reader client.Reader, report statusReport) {
	t.Helper()
	for _, line := range lo.UniqBy(report.Lines, func(l status.Line) string { return l.Command }) {
		args, ours := strings.CutPrefix(line.Command, "kubectl plumbline ")
		NewWithT(t).Expect(ours).To(BeTrue(), line.Command)
		got := executeOnce(t, reader, "", strings.Fields(args)...)
		NewWithT(t).Expect(got.Code).NotTo(Equal(exitFailed), "%s: %s", line.Command, got.Stderr)
		if line.Level == status.Problem {
			NewWithT(t).Expect(got).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring(line.Detail))), line.Command)
		}
	}
}

func TestStatusIsCalmForAHealthyCluster(t *testing.T) {
	NewWithT(t).Expect(execute(t, newStatusScene().Reader(), "", "status")).To(Equal(result{Code: exitClean, Stdout: `Nothing is wrong.

OK  Controller      Karpenter is running                     kubectl plumbline check
OK  Pods            None is waiting for a node               kubectl plumbline why -A
OK  Nodes           1 node, none stuck                       kubectl plumbline why nodes
OK  Rolls           No node has drifted                      kubectl plumbline why nodes
OK  Configuration   No errors                                kubectl plumbline check
OK  Churn           Last hour: 0 new, 0 removals on record   kubectl plumbline why nodepool/main
OK  Bill            $0.10 an hour at built-in prices         kubectl plumbline cost
`}))
}

func TestStatusGroupsByCauseWorstFirst(t *testing.T) {
	g, s := NewWithT(t), newStatusScene()
	s.pool.Spec.Disruption.Budgets[0].Nodes = "1"
	s.Class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: " subnet-0d"}}
	s.blockedNode("old-1").Drift("AMIDrift")
	s.blockedNode("old-2").Drift("AMIDrift")
	s.busyNode("next").Drift("AMIDrift")
	leaving := s.blockedNode("leaving").Claim
	leaving.DeletionTimestamp, leaving.Finalizers = new(metav1.NewTime(time.Now().Add(-time.Hour))), []string{karpv1.TerminationFinalizer}
	failing, picky := &karpv1.NodeClaim{Name: "failing"}, pendingPod("shop", "nodes", "picky", "1")
	failing.StatusConditions().SetUnknownWithReason(karpv1.ConditionTypeLaunched, "Unauthorized", "no")
	picky.Spec.NodeSelector = map[string]string{"disk": "ssd"}
	for i := range 5 {
		s.removed(fmt.Sprint("main-", i), "LaunchFailed", 0)
	}
	s.Objects = append(s.Objects, failing, picky, pendingPod("shop", "web-1", "web", "12"), pendingPod("shop", "web-2", "web", "12"), pendingPod("ci", "job", "job", "20"))

	report := statusOf(t, s.Reader(), exitFindings)
	g.Expect(report.header).To(Equal(header{APIVersion: "plumbline/v1", Kind: "Status"}))
	g.Expect(newsOf(report)).To(Equal([]string{
		"Problem Pods: 3 pods stuck (Resources): shop/web-1 and 2 more",
		"Problem Pods: 1 pod stuck (Selector): shop/nodes",
		"Problem Nodes: 1 node stuck starting (Launch): failing",
		"Problem Nodes: 1 node stuck deleting (PodDisruptionBudget): leaving",
		"Problem Rolls: 2 nodes drifted and stalled (PodDisruptionBudget): NodePool main",
		"Problem Rolls: 1 node drifted and waiting behind leaving, which is stuck deleting",
		"Problem Configuration: 1 error (MalformedID): EC2NodeClass main",
		"Warning Churn: NodePool main is churning: 5 failures to launch on record, and it has 5 nodes",
	}))
	expectCommandsToWork(t, s.Reader(), report)
	expectTheSameStatusFromASnapshot(t, s.Reader(), report)
}

func expectTheSameStatusFromASnapshot(t *testing.T, reader client.Reader, live statusReport) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cluster.json.gz")
	NewWithT(t).Expect(execute(t, reader, "", "snapshot", file).Code).To(Equal(exitClean))
	NewWithT(t).Expect(newsOf(statusOf(t, nil, lo.Ternary(live.Wrong(), exitFindings, exitClean), "--from", file))).To(Equal(newsOf(live)))
}

func TestStatusBlamesAControllerThatIsDownOnce(t *testing.T) {
	g, s := NewWithT(t), newStatusScene()
	s.controller.Spec.Replicas = new(int32(0))
	s.busyNode("old").Drift("AMIDrift")
	s.busyNode("lost").Node.Status.Conditions[0].Status = corev1.ConditionUnknown
	report := statusOf(t, s.Reader(), exitFindings, "--context", "prod")
	g.Expect(newsOf(report)).To(Equal([]string{"Problem Controller: Karpenter is down", "Warning Nodes: 1 node not Ready: lost",
		"Warning Nodes: 3 nodes with no controller", "Warning Rolls: 1 node drifted and waiting for the controller"}))
	g.Expect(report.Lines[0].Command).To(Equal("kubectl describe deployment karpenter -n kube-system --context=prod"))
}

func TestStatusCallsChurnWhatWhyDoes(t *testing.T) {
	types := fewTypes(t)
	for name, c := range map[string]struct {
		// apart is the time from one launch to the next.
		apart time.Duration
		want  string
	}{
		"one after another": {5 * time.Minute, "consolidateAfter (0s) is shorter than the gap"},
		"one scale-down":    {0, ""},
	} {
		g, s := NewWithT(t), newStatusScene()
		for i := range 4 {
			s.lived(fmt.Sprint("main-", i), "Empty", 30*time.Minute-time.Duration(i)*c.apart)
		}
		report := statusOf(t, s.Reader(), exitClean, types)
		g.Expect(strings.Contains(executeOnce(t, s.Reader(), "", "why", "nodes", types).Stdout, "It is churning")).To(Equal(c.want != ""), name)
		if c.want == "" {
			g.Expect(newsOf(report)).To(BeEmpty(), name)
			continue
		}
		g.Expect(newsOf(report)).To(Equal([]string{"Warning Churn: NodePool main is churning: 4 removals on record, and it has 1 node"}), name)
		g.Expect(report.Lines[0]).To(And(HaveField("Detail", ContainSubstring(c.want)), HaveField("Command", "kubectl plumbline why nodepool/main "+types)), name)
	}
}

// partlyForbidden refuses to list the kinds whose lists' types have one of some words. It still serves namespace shop.
type partlyForbidden struct {
	client.Reader
	words []string
}

func (r partlyForbidden) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	kind := fmt.Sprintf("%T %s", list, list.GetObjectKind().GroupVersionKind().Kind)
	if new(client.ListOptions).ApplyOptions(opts).Namespace != "shop" && slices.ContainsFunc(r.words, func(word string) bool { return strings.Contains(kind, word) }) {
		return apierrors.NewForbidden(corev1.Resource("things"), "", errors.New(strings.Repeat("no way ", 200)))
	}
	return r.Reader.List(ctx, list, opts...)
}

func TestStatusNeverCallsHealthyWhatItCouldNotRead(t *testing.T) {
	g, s, types := NewWithT(t), newStatusScene(), fewTypes(t)
	for kind, want := range map[string][]status.Topic{
		"EventList":               {status.Churn},
		"DeploymentList":          {status.Controller},
		"JobList":                 {status.Pods},
		"PodDisruptionBudgetList": {status.Nodes, status.Rolls},
		"PodList":                 {status.Pods, status.Nodes, status.Rolls},
	} {
		report := statusOf(t, partlyForbidden{s.server(), []string{kind}}, exitFindings, types)
		g.Expect(report.Lines).To(HaveLen(7), kind)
		g.Expect(lo.FilterMap(report.Lines, func(l status.Line, _ int) (status.Topic, bool) { return l.Topic, l.Level != status.OK })).To(Equal(want), kind)
		g.Expect(report.Lines[0]).To(And(HaveField("Level", status.Unknown), HaveField("Detail", MatchRegexp(`^.{1,300} (no|way) \.\.\.$`))), kind)
	}
	tenant := partlyForbidden{s.server(), []string{"List"}}
	g.Expect(execute(t, tenant, "", "status", types)).To(And(HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring("forbidden"))))
	g.Expect(execute(t, tenant, "", "status", "-n", "shop", types)).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring("shop, where none is waiting"))))

	s.Objects = append(s.Objects, pendingPod("shop", "web-1", "web", "12"), podEvent("web-1", "karpenter", "FailedScheduling", "no \x1b[2Jtype", time.Minute))
	tenant.Reader = s.server()
	g.Expect(execute(t, tenant, "", "status", "-n", "shop", types).Stdout).To(And(
		HavePrefix("PROBLEM  Pods: 1 pod stuck"), ContainSubstring(`no \x1b[2Jtype`), ContainSubstring("only in namespace shop"), Not(ContainSubstring("OK")),
		MatchRegexp(`UNKNOWN  Controller, Nodes, Rolls, Configuration, Churn, Bill: Could not be read\n.*forbidden.*\n +kubectl auth can-i --list\n`)))
}

func TestStatusSaysWhereItHasCut(t *testing.T) {
	g, s := NewWithT(t), newStatusScene()
	for i := range 70 {
		s.blockedNode(fmt.Sprint("old-", i)).Drift("AMIDrift")
	}
	last := s.busyNode("z")
	last.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	last.Drift("AMIDrift")
	for i := range 22 {
		s.busyNode(fmt.Sprint("up-", i))
		pod := pendingPod("shop", fmt.Sprint("gated-", i), fmt.Sprint("app-", i), fmt.Sprint(i+1))
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}}
		s.Objects = append(s.Objects, pod)
	}
	g.Expect(execute(t, s.Reader(), "", "status").Stdout).To(And(
		ContainSubstring("59 nodes, and likely 11 more, drifted and stalled (PodDisruptionBudget)"), ContainSubstring("1 node drifted and stalled (DoNotDisrupt)"),
		ContainSubstring("Judged 60 of 71 drifted nodes"), ContainSubstring("Judged 20 of 23 running nodes"), ContainSubstring("2 pods judged only by events")))
}

func TestStatusSaysWhatItCannotFind(t *testing.T) {
	g, s := NewWithT(t), newStatusScene()
	s.controller.Spec.Template.Spec.Containers[0].Env = nil
	s.busyNode("spot").Claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot
	report := statusOf(t, s.Reader(), exitFindings, fewTypes(t))
	g.Expect(report.Lines[0]).To(And(HaveField("Level", status.Unknown), HaveField("Command", "kubectl get deployments -A")))
	g.Expect(report.Lines[1]).To(And(HaveField("Summary", HaveSuffix("plus 1 node with no known price")), HaveField("Detail", HaveSuffix("no connection to it"))))
	g.Expect(report.Bill).To(And(HaveField("Hourly", 0.096), HaveField("Nodes", 2), HaveField("Unpriced", 1)))
}

func TestStatusFoldsTheLastCausesOfATopic(t *testing.T) {
	lines := lo.Map([]string{"Zone", "Taint", "Limit", "Quota"}, func(cause string, i int) status.Line {
		return status.Line{Level: status.Problem, Topic: status.Pods, Cause: cause, Count: 9 - i, Summary: cause}
	})
	NewWithT(t).Expect(foldLines(lines, status.Commands{})).To(HaveExactElements(lines[0], lines[1],
		And(HaveField("Summary", "Also Limit (7), Quota (6)"), HaveField("Command", "kubectl plumbline why -A"))))
}

func TestStatusRepeatsFlagsButNoSecret(t *testing.T) {
	got := execute(t, newStatusScene().Reader(), "", "status", "--context", "Bob's", "--as-group=a", "--as-group=b", "--token=hunter2", "--server=https://me:hunter2@127.0.0.1", "-n", "shop")
	NewWithT(t).Expect(got.Stdout).To(ContainSubstring(`why -A --as-group=a --as-group=b '--context=Bob'"'"'s'` + "\n"))
	NewWithT(t).Expect(got.Stderr).To(And(ContainSubstring("--server and --token"), Not(ContainSubstring("hunter2"))))
}

func TestStatusOfTheExampleIsWhatTheReadmeShows(t *testing.T) {
	t.Chdir("../../..")
	const from = "--from=examples/snapshot.json.gz"
	g, got := NewWithT(t), execute(t, nil, "", "status", from)
	g.Expect(got.Stdout).To(ContainSubstring("kubectl plumbline why pod/alertmanager-0 -n default " + from + "\n"))
	g.Expect(string(lo.Must(os.ReadFile("README.md")))).To(ContainSubstring(strings.ReplaceAll(got.Stdout, " "+from, "")), got.Stdout)
}
