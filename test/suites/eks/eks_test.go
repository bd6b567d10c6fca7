package eks_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("A pool of EKS Auto Mode", func() {
	underBoth("is Auto Mode's and no fault, though our class has the name of its own", time.Minute, func(s scene) {
		ours := NodePool("ours", "default")
		ours.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "ours", Effect: corev1.TaintEffectNoSchedule}}
		CreateReady(NodeClass("default"), ours)
		pool, claim := addAutoMode()
		Create(Pods("by-name", 1, OnPool(pool.Name)), Pods("by-label", 1, Selecting(computeType, "auto")), Pods("plain", 1))
		for _, target := range []string{"deploy/by-name", "deploy/by-label", "deploy/plain"} {
			Expect(s.expectWhy(target, 0, "Auto Mode", "not Karpenter's to launch")).NotTo(ContainSubstring("nodeClassRef"))
		}
		if !s.plumbline {
			return
		}
		s.expectNoAlert(0)

		By("waiting until a node of ours is counted")
		web := Pods("web", 1, OnPool("ours"), Tolerating("ours"))
		Create(web)
		Eventually(Metric(s.controller, "plumbline_nodes_blocked", "nodepool", "ours"), soon).Should(BeEquivalentTo(1))
		Expect(Metric(s.controller, "plumbline_nodes_joined_total")()).To(BeEquivalentTo(1))
		for _, name := range []string{"plumbline_nodes_blocked", "plumbline_nodes_diverged", "plumbline_nodeclaims_unconverged", "plumbline_configuration_problems"} {
			Expect(fmt.Sprint(lo.Must(s.controller.Samples(context.Background(), name)))).NotTo(ContainSubstring(pool.Name), name)
		}
		Expect(Get(claim)).To(And(HaveField("Annotations", BeEmpty()), HaveField("Labels", Equal(claim.Labels))))
		Delete(claim)
		Consistently(func() []corev1.Event {
			var events corev1.EventList
			Expect(Cluster.Client.List(context.Background(), &events)).To(Succeed())
			return lo.Filter(events.Items, func(e corev1.Event, _ int) bool {
				// Upstream reports the changes of every claim's conditions.
				return strings.HasPrefix(e.InvolvedObject.Name, pool.Name) && !strings.HasPrefix(e.Message, "Status condition transitioned") && e.Reason != "Finalized"
			})
		}, "2s").Should(BeEmpty())
	})

	underBoth("has nodes that why nodes leaves to it", time.Minute, func(s scene) {
		CreateReady(NodeClass("default"), NodePool("ours", "default"))
		addAutoMode()
		s.expectWhy("nodes", 0, "Auto Mode")
		if s.plumbline {
			Eventually(func() ([]Sample, error) {
				return s.controller.Samples(context.Background(), "plumbline_nodes_diverged")
			}, soon).Should(HaveLen(1))
		}
	})
})

var _ = Describe("Fargate", func() {
	underBoth("has no place for a DaemonSet's pod, which is told to exclude it", time.Minute, func(s scene) {
		CreateReady(NodeClass("default"), NodePool("ours", "default"))
		fill(addNode("fargate-ip-10-0-0-1", map[string]string{computeType: "fargate"}, corev1.Taint{Key: computeType, Value: "fargate", Effect: corev1.TaintEffectNoSchedule}))
		like := Pods("logs", 1, CPU("10m"), Tolerating(computeType))
		set := &appsv1.DaemonSet{ObjectMeta: like.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template}}
		Create(set)
		const advice = "In DaemonSet logs, exclude eks.amazonaws.com/compute-type=fargate"
		Expect(s.expectWhy("ds/logs", 1, "Fargate runs no DaemonSets", advice)).NotTo(ContainSubstring("drain"))
		if s.plumbline {
			Eventually(Messages(explained), soon).Should(ConsistOf(ContainSubstring(advice)))
		}
		s.expectNoAlert(1)
	})

	underBoth("is still starting a pod that is 40 seconds old", 40*time.Second, func(s scene) {
		CreateReady(NodeClass("default"), NodePool("ours", "default"))
		plain, placed := barePod("plain", scheduledBy("fargate-scheduler")), barePod("placed", scheduledBy("fargate-scheduler"))
		Create(plain, placed)
		// Fargate nominates a name that no Node has.
		nominate(placed, "5b1a3c9e2f-0d4c7e")
		s.expectWhy("plain", 0, "Fargate", "still starting")
		s.expectWhy("placed", 0, "Fargate", "still starting")
		s.expectNoAlert(0)
	})
})

var _ = Describe("A Windows node that is six minutes old", func() {
	underBoth("is still starting, where a Linux node is stuck", 6*time.Minute, func(s scene) {
		Env().Agent.HoldBoots() // The next spec gets a new agent.
		CreateReady(NodeClass("default"), windowsClass(), NodePool("linux", "default"), NodePool("windows", "windows"),
			Pods("iis", 1, OnPool("windows")), Pods("nginx", 1, OnPool("linux")))
		Eventually(Claims).Should(And(HaveLen(2), HaveEach(HaveField("Status.ProviderID", Not(BeEmpty())))))
		s.expectWhy("deploy/nginx", 1, "NodeNotReady")
		s.expectWhy("deploy/iis", 0, "which is starting")
		s.expectWhy("nodeclaim/"+Claims("linux")[0].Name, 1, "has not joined")
		s.expectWhy("nodeclaim/"+Claims("windows")[0].Name, 0, "has not joined")
		if s.plumbline {
			Eventually(Metric(s.controller, stuck, "nodepool", "linux"), soon).Should(BeEquivalentTo(1))
			Consistently(Metric(s.controller, stuck), "5s").Should(BeEquivalentTo(1))
			Expect(Messages(explained)()).To(ConsistOf(ContainSubstring("NodeClaim linux-")))
		}
	})
})

var _ = Describe("A pod for a managed node group", func() {
	underBoth("is not Karpenter's to launch", time.Minute, func(s scene) {
		CreateReady(NodeClass("default"), NodePool("ours", "default"))
		fill(addNode("0group", map[string]string{nodeGroup: "system", "role": "system"}))
		Create(Pods("by-name", 1, Selecting(nodeGroup, "system")), Pods("by-label", 1, Selecting("role", "system")), Pods("from-zero", 1, Selecting(nodeGroup, "batch")))
		for target, group := range map[string]string{"deploy/by-name": "system", "deploy/by-label": "system", "deploy/from-zero": "batch"} {
			Expect(s.expectWhy(target, 0, "node group "+group, "not Karpenter's to launch")).NotTo(ContainSubstring("Waiting will not help"))
		}
		s.expectNoAlert(0)
	})
})

var _ = Describe("A pod with a nominatedNodeName", func() {
	underBoth("may just be binding, unless pods are leaving that node", time.Minute, func(s scene) {
		CreateReady(NodeClass("default"), NodePool("ours", "default"))
		// No scheduler runs under this name, so the pod stays as Kubernetes 1.35 has it while it binds.
		node, pod := addNode("0chosen", nil), barePod("web", scheduledBy("slow-scheduler"))
		Create(pod)
		nominate(pod, node.Name)
		Expect(s.expectWhy("web", 0, "may just be binding")).NotTo(ContainSubstring("to leave"))

		victim := barePod("victim", Grace(600))
		victim.Spec.NodeName = node.Name
		Create(victim)
		Eventually(func() corev1.PodPhase { return Get(victim).Status.Phase }).Should(Equal(corev1.PodRunning))
		Expect(Cluster.Client.Delete(context.Background(), victim)).To(Succeed())
		s.expectWhy("web", 0, "waits for other pods to leave node 0chosen")
		s.expectNoAlert(0)
	})
})
