package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func selecting(key, value string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{key: value} }
}

func cpuLimit(cpus string) karpv1.Limits { return karpv1.Limits{"cpu": resource.MustParse(cpus)} }

// reportedCases has every file of testdata/pods, and two workloads that the others' pools could mislead.
func reportedCases(image string) podWorld {
	w := newPodWorld()
	w.Objects = append(w.Objects, newSoundCluster(apis.Report).running(image).deployment)
	for _, file := range lo.Must(filepath.Glob("testdata/pods/*.yaml")) {
		if pods := w.apply(file); strings.Contains(file, "own-replica") {
			bindTo(pods[0], "own-replica")
		}
	}
	w.pool("general").Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		fleettest.In(karpv1.CapacityTypeLabelKey, "spot"), fleettest.In("karpenter.k8s.aws/instance-category", "c", "m", "r"), fleettest.In(corev1.LabelArchStable, "amd64")}
	w.deploy("train", 2, func(spec *corev1.PodSpec) {
		spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}, "cpu=1")
	w.deploy("ledger", 1, selecting(karpv1.CapacityTypeLabelKey, "on-demand"), "cpu=1")
	return w
}

func TestReportedPodsGetTheRightFixAmongEachOthersPools(t *testing.T) {
	for _, image := range []string{"public.ecr.aws/karpenter/controller:1.15.3", "example.com/plumbline:dev"} {
		g, answers := NewWithT(t), reportedCases(image).answers(t, time.Hour)
		of := func(workload string) podcause.Explanation { return answers[workload].Explanation }

		g.Expect(of("web")).To(And(HaveField("Summary", ContainSubstring("amiFamily: Custom and no userData")), HaveField("Waiting", podcause.WaitingWillNotHelp),
			HaveField("Fixes", HaveExactElements(advised("Set amiFamily: AL2023")))))

		g.Expect(of("vision").Estimate).To(ContainSubstring("slices each GPU in 4, but Karpenter counts physical GPUs"))
		g.Expect(of("vision").Fixes).To(HaveExactElements(rehearsed("Add g6e.12xlarge", 1), rehearsed("let only container detect hold", 1), advised("Declare nvidia.com/gpu: 4")))
		g.Expect(strings.Count(string(of("vision").Fixes[1].Patches[0].Workload.Merge), `"nvidia.com/gpu"`)).To(BeNumerically(">", 0), "one container keeps the GPU")

		g.Expect(of("karpenter")).To(And(HaveField("Summary", ContainSubstring("its anti-affinity keeps it off own-replica")),
			HaveField("Fixes", HaveExactElements(advised("Add a node to node group system. Keep the node affinity"), advised("fewer replicas")))))

		g.Expect(of("cache")).To(And(HaveField("Summary", ContainSubstring("128Gi, less 9.6Gi VM overhead and 2.86Gi reserved")), HaveField("Estimate", ContainSubstring("an estimate")),
			HaveField("Fixes", HaveExactElements(rehearsed("lower the request", 1), rehearsed("Add r6i.8xlarge", 1), advised("VM_MEMORY_OVERHEAD_PERCENT from 0.075 to 0.06")))))
		g.Expect(*of("cache").Fixes[1].Rehearsed.Hourly).To(BeNumerically("~", 2**of("cache").Fixes[0].Rehearsed.Hourly, 0.01))

		g.Expect(of("iis")).To(And(HaveField("Summary", ContainSubstring("Custom, which Karpenter always takes for Linux")), HaveField("Fixes", HaveExactElements(rehearsed("amiFamily: Windows2022", 1)))))

		g.Expect(of("train")).To(And(HaveField("NodePool", "general"), HaveField("Fixes", HaveExactElements(rehearsed("named gpu, with the taint nvidia.com/gpu:NoSchedule", 2)))))
		g.Expect(of("train").Fixes[0]).To(And(HaveField("Creates", HaveLen(1)), HaveField("Patches", ConsistOf(HaveField("Workload.Name", "train")))))

		g.Expect(of("ledger")).To(And(HaveField("NodePool", "general"), HaveField("Fixes", HaveExactElements(rehearsed("Add on-demand", 1)))))
	}
}

func TestALimitIsRaisedOnceForEveryPodThatWaits(t *testing.T) {
	g, w := NewWithT(t), newPodWorld()
	pool := w.pool("main", "m5.xlarge")
	pool.Spec.Limits = cpuLimit("4")
	w.Pod(w.Node(pool, "full", "m5.xlarge", fleettest.Zones[0]), "db", "cpu=3")
	w.deploy("web", 5, nil, "cpu=3")
	w.deploy("api", 2, nil, "cpu=3")
	output := w.text(t)
	g.Expect(strings.Split(output, "\n")[:4]).To(HaveExactElements("7 pods of shop/web and shop/api: stuck (Limit)", HavePrefix("  Cause  NodePool main has a cpu limit of 4"),
		"  Fix    Raise NodePool main's spec.limits.cpu to 32.", ContainSubstring("places 7 pods and adds 7 nodes. It costs $1.34 an hour")))
	g.Expect(output).NotTo(ContainSubstring("Not known"))
}

func TestFixesAreCombinedWhenOneIsNotEnough(t *testing.T) {
	g, w := NewWithT(t), newPodWorld()
	pool := w.pool("main", "m5.large")
	pool.Spec.Limits, pool.Spec.Template.Spec.Taints = cpuLimit("8"), templatetest.Taints("ci:NoSchedule")
	w.deploy("build", 3, selecting(karpv1.NodePoolLabelKey, "main"), "cpu=6")
	fix := w.answers(t, time.Hour)["build"].Explanation.Fixes[0]
	g.Expect(fix).To(And(rehearsed("Add m5.2xlarge", 3), rehearsed("add the toleration {key: ci", 3), rehearsed("spec.limits.cpu to 24", 3)))
}

func TestAFixThatPlacesOnlySomeOfThePodsIsNotOffered(t *testing.T) {
	g, w := NewWithT(t), newPodWorld()
	w.pool("main", "m5.large").Spec.Template.Spec.Taints = templatetest.Taints("ci:NoSchedule")
	w.deploy("quorum", 4, func(spec *corev1.PodSpec) { spec.Affinity = fleettest.Apart("quorum", corev1.LabelTopologyZone) }, "cpu=1")
	g.Expect(w.text(t)).To(And(ContainSubstring("Fix    No change that was rehearsed"), ContainSubstring("all 4"), Not(ContainSubstring("kubectl patch"))))
}

func TestASpotShortageIsNotBlamedOnTheLimit(t *testing.T) {
	spotOnly := func() (podWorld, []*corev1.Pod) {
		w := newPodWorld()
		pool := w.pool("main", "m5.4xlarge", "m5.12xlarge")
		pool.Spec.Limits = cpuLimit("48")
		w.Pod(w.Node(pool, "full", "m5.4xlarge", fleettest.Zones[0]), "db", "cpu=15")
		pool.Spec.Template.Spec.Requirements[0].Values = []string{"spot"}
		return w, w.deploy("web", 1, nil, "cpu=12")
	}
	g := NewWithT(t)
	w, pods := spotOnly()
	w.Objects = append(w.Objects, podEvent(pods[0].Name, "karpenter", "InsufficientCapacityError",
		"NodeClaim main-x nominated for this pod failed to launch: creating instance, insufficient capacity, with fleet error(s), InsufficientInstanceCapacity: no", time.Minute))
	e := w.answers(t, time.Hour)["web"].Explanation
	g.Expect(e).To(And(HaveField("Cause", podcause.CauseCapacity), HaveField("Fixes", HaveExactElements(rehearsed("Add on-demand", 1), advised("more instance types")))))

	// Karpenter v1.14 tells only the claim.
	for claim, cause := range map[string]OmegaMatcher{"main-x": Equal(podcause.CauseCapacity), "main-y": Not(Equal(podcause.CauseCapacity))} {
		w, pods = spotOnly()
		refusal := podEvent(claim, "karpenter", "InsufficientCapacityError", "NodeClaim "+claim+" event: with fleet error(s), InsufficientInstanceCapacity: no", time.Minute)
		refusal.Namespace, refusal.InvolvedObject.Kind = corev1.NamespaceDefault, "NodeClaim"
		w.Objects = append(w.Objects, refusal, podEvent(pods[0].Name, "karpenter", "Nominated", "Pod should schedule on: nodeclaim/main-x", time.Minute),
			podEvent(pods[0].Name, "karpenter", "FailedScheduling", "Failed to schedule pod, all available instance types exceed limits", time.Second))
		g.Expect(w.answers(t, time.Hour)["web"].Explanation.Cause).To(cause, claim)
	}
}

func TestADaemonSetThatFitsNoNodeIsOneAnswer(t *testing.T) {
	g, w := NewWithT(t), newPodWorld()
	pool, labels := w.pool("main", "m5.large"), map[string]string{"app": "logs"}
	set := &appsv1.DaemonSet{Namespace: "shop", Name: "logs", UID: "logs", Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{Labels: labels, Spec: requesting("cpu=500m")}}}
	w.Objects = append(w.Objects, set)
	for i := range 8 {
		node := fmt.Sprint("node-", i)
		w.Node(pool, node, "m5.large", fleettest.Zones[0])
		for _, pod := range w.deploy(fmt.Sprint("app-", i), 2, nil, fmt.Sprintf("cpu=%dm", 800+i)) {
			bindTo(pod, node)
		}
		w.waiting(set, "DaemonSet", fmt.Sprint("logs-", i), set.Spec.Template).Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{node}}}}}}}}
	}
	output := w.text(t)
	g.Expect(strings.Count(output, "stuck (")).To(Equal(1))
	g.Expect(output).To(And(HavePrefix("shop/logs-0 and 7 more: stuck (DaemonSet)"), ContainSubstring("The same holds on 7 more nodes"),
		MatchRegexp(`Fix +In DaemonSet logs, set a higher priorityClassName.*\n +Rehearsed: it places 8 pods`)))
}

func TestPastItsTimeWhySaysWhichCommandRehearsesTheRest(t *testing.T) {
	w := newPodWorld()
	w.pool("main", "m5.large")
	w.deploy("web", 2, nil, "cpu=3")
	w.deploy("api", 1, nil, "cpu=5")
	groups := w.answers(t, time.Nanosecond)
	NewWithT(t).Expect(groups).To(HaveLen(2))
	for _, group := range groups {
		NewWithT(t).Expect(group.Explanation.Fixes).To(HaveEach(And(HaveField("Rehearsed", BeNil()), HaveField("Commands", BeEmpty()),
			HaveField("Unrehearsed", HaveSuffix("kubectl plumbline why deployment/"+group.Explanation.Workload.Name+" -n shop")))))
	}
}
