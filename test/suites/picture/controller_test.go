package picture_test

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/plumbline/plumbline/internal/upstream/line"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("The controller as it runs", func() {
	underBoth("has its settings, gates and overlays heeded", func(ctx context.Context, start func(...Variables) *Deployment) {
		// The role that the controller has here on 1.14 lacks the rights that DRA needs.
		ignoresDRA := line.Built.Name == "1.14"
		deployment := start(Variables{"MIN_VALUES_POLICY": "BestEffort", "VM_MEMORY_OVERHEAD_PERCENT": "0.03", "FEATURE_GATES": "NodeOverlay=true", "IGNORE_DRA_REQUESTS": fmt.Sprint(ignoresDRA)})
		varied := NodePool("varied", "e2e", In(awsv1.LabelInstanceFamily, "c5", "m5", "r5"))
		varied.Spec.Template.Spec.Requirements[0].MinValues = new(3)
		Create(&karpv1alpha1.NodeOverlay{Name: "widgets", Spec: karpv1alpha1.NodeOverlaySpec{Capacity: corev1.ResourceList{"example.com/widget": resource.MustParse("1")},
			Requirements: []karpv1alpha1.NodeSelectorRequirement{{Key: karpv1.NodePoolLabelKey, Operator: corev1.NodeSelectorOpIn, Values: []string{"varied"}}}}})
		CreateReady(NodeClass("e2e"), varied, NodePool("large", "e2e", In(corev1.LabelInstanceTypeStable, "r5.4xlarge")))

		// With the controller away, the pods wait long enough to be asked about.
		Expect(deployment.ScaleToZero(ctx)).To(Succeed())
		workloads := []*appsv1.Deployment{
			Pods("one-family", 1, OnPool("varied"), Selecting(awsv1.LabelInstanceFamily, "m5")),
			Pods("memory", 1, OnPool("large"), requesting(corev1.ResourceMemory, "118Gi")),
			Pods("widget", 1, requesting("example.com/widget", "1")),
		}
		for _, workload := range workloads {
			Create(workload)
		}
		Create(Pods("device", 1, func(pod *corev1.PodTemplateSpec) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
		}))
		for _, workload := range workloads {
			Eventually(plugin, "30s", "1s").WithArguments("why", "deploy/"+workload.Name).Should(saying(1, "could launch a node for this pod, but Karpenter is down"))
		}
		if !ignoresDRA {
			Expect(plugin("why", "deploy/device")).To(And(saying(1, "default/device"), HaveField("Out", Not(ContainSubstring("IGNORE_DRA_REQUESTS")))))
		}

		Expect(deployment.Recover(ctx)).To(Succeed())
		Eventually(func() []string {
			return lo.Uniq(lo.Map(Claims(), func(c karpv1.NodeClaim, _ int) string { return c.Labels[karpv1.NodePoolLabelKey] }))
		}, gaugeTime).
			Should(ConsistOf("varied", "large"), "the controller agrees")
	})

	underBoth("is the first thing said, when it is down", func(ctx context.Context, start func(...Variables) *Deployment) {
		deployment, pool, web := start(), NodePool("e2e", "e2e"), Pods("web", 1)
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		CreateReady(NodeClass("e2e"), pool, web)
		Bound(web)
		Expect(plugin("check")).To(saying(0, "0 errors"))
		for _, down := range []struct {
			cause func(context.Context) error
			words string
		}{{deployment.ScaleToZero, "is scaled to 0"}, {deployment.CrashLoop, "is crash-looping"}, {deployment.ExpireLease, "has no leader"}} {
			Expect(down.cause(ctx)).To(Succeed())
			Edit(web, func(web *appsv1.Deployment) { web.Spec.Replicas = new(int32(0)) })
			first := MatchRegexp(`\A[^\n]*Karpenter is down: Deployment kube-system/karpenter ` + down.words)
			for _, command := range [][]string{{"check"}, {"why", "-A"}, {"why", "nodes"}, {"plan", "--delete", "nodepool/e2e"}} {
				Expect(plugin(command...)).To(And(HaveField("Out", first), HaveField("Code", 1), HaveField("Out", Not(ContainSubstring("Karpenter will delete")))))
			}
			Expect(plugin("zones").Err).To(first)
			Expect(plugin("check", "-o", "json")).To(saying(1, `"controllerProblem"`, `"ControllerDown"`))
		}
		Expect(deployment.Recover(ctx)).To(Succeed())
		Expect(plugin("check")).To(saying(0, "0 errors"))
	})
})
