package plan_test

import (
	"context"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/upstream/line"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("plan, once the Deployment names Plumbline", func() {
	It("does not know during the rollout, and goes by the official pod after a failed pull", Parity, func(ctx context.Context) {
		StartStock()
		f := newFleet("a")
		controller := Pods("karpenter", 1, CPU("0"))
		container := &controller.Spec.Template.Spec.Containers[0]
		container.Image, container.Env = officialImage+line.Built.Provider(), []corev1.EnvVar{{Name: "KARPENTER_SERVICE", Value: "karpenter"}}
		Create(controller)
		Eventually(func() int32 { return Get(controller).Status.AvailableReplicas }).Should(BeEquivalentTo(1))

		// The new pod gets no node, as the node agent would start any image.
		Edit(controller, func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Image, d.Spec.Template.Spec.SchedulerName = ourImage+line.Built.Provider(), "none"
		})
		Eventually(func() int32 { return Get(controller).Status.Replicas }).Should(BeEquivalentTo(2))
		planned, code := plan(strings.NewReplacer(inPlace...).Replace(f.manifests), "-f", "-")
		Expect(planned.Nodes).To(ConsistOf(HaveField("Action", "Unknown")))
		Expect(code).To(Equal(1))

		stuck, _ := lo.Find(PodsOf(controller), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
		stuck.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: container.Name, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
		Expect(Cluster.Client.Status().Update(ctx, &stuck)).To(Succeed())
		f.edit("Replace", inPlace...)
	})
})
