// Package deployed_test checks what the environment shows of a deployed controller, on which the plugin's specs rely.
package deployed_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestDeployed(t *testing.T) { Run(t, "deployed") }

func lease() coordinationv1.LeaseSpec {
	return Get(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: ControllerNamespace, Name: LeaseName}}).Spec
}

func leaseAge() time.Duration { return time.Since(lease().RenewTime.Time) }

func controllerPods() []corev1.Pod {
	var pods corev1.PodList
	Expect(Cluster.Client.List(context.Background(), &pods, client.InNamespace(ControllerNamespace))).To(Succeed())
	return pods.Items
}

// portForward runs kubectl against the leader's metrics port.
func portForward(webSockets bool) *gexec.Session {
	leader, _, _ := strings.Cut(*lease().HolderIdentity, "_")
	cmd := exec.Command(filepath.Join(Env().Paths.Kubernetes, "kubectl"), "-n", ControllerNamespace, "port-forward", "--address=127.0.0.1", leader, ":http-metrics")
	cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + strconv.FormatBool(webSockets)}
	session := lo.Must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
	DeferCleanup(func() { Eventually(session.Kill()).Should(gexec.Exit()) })
	return session
}

// through returns the controller as it is seen at the near end of a port-forward.
func through(session *gexec.Session) *Controller {
	Eventually(session).Should(gbytes.Say("Forwarding from .* ->"))
	return &Controller{MetricsURL: fmt.Sprintf("http://%s", regexp.MustCompile(`127\.0\.0\.1:\d+`).Find(session.Out.Contents()))}
}

var _ = Describe("A deployed controller", Parity, func() {
	DescribeTable("takes port-forwards, which can hang", func(start func(...Variables) *Deployment) {
		start(Variables{"METRICS_PORT": "9090", "MIN_VALUES_POLICY": "BestEffort"})
		container := controllerPods()[0].Spec.Containers[0]
		Expect(container.Env).To(ContainElement(corev1.EnvVar{Name: "MIN_VALUES_POLICY", Value: "BestEffort"}))
		Expect(container.Ports).To(ContainElement(corev1.ContainerPort{Name: "http-metrics", ContainerPort: 9090, Protocol: corev1.ProtocolTCP}))
		Expect(Metric(through(portForward(false)), "karpenter_build_info")()).To(Equal(1.0))

		release := HangPortForwards()
		session := portForward(true)
		Consistently(session, "2s").ShouldNot(Or(gexec.Exit(), gbytes.Say("Forwarding")))
		release()
		Expect(Metric(through(session), "karpenter_build_info")()).To(Equal(1.0))
	}, Entry("under test", StartDeployed), Entry("the official one", StartStockDeployed))

	It("renews its Lease, and goes down in each way", func(ctx context.Context) {
		deployment := StartDeployed()
		Eventually(lease).ShouldNot(Equal(lease()))

		Expect(deployment.ExpireLease(ctx)).To(Succeed())
		Consistently(leaseAge, "3s").Should(BeNumerically(">", time.Minute))
		Expect(controllerPods()).To(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", true)))))
		Expect(deployment.Controller().Samples(ctx, "leader_election_master_status")).To(ConsistOf(HaveField("Value", 0.0)))

		Expect(deployment.ScaleToZero(ctx)).To(Succeed())
		Expect(controllerPods()).To(BeEmpty())
		Expect(*lease().HolderIdentity).To(BeEmpty())

		Expect(deployment.CrashLoop(ctx)).To(Succeed())
		Expect(controllerPods()).To(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("State.Waiting.Reason", "CrashLoopBackOff")))))
		Expect(leaseAge()).To(BeNumerically(">", time.Minute))
		Expect(Env().Controllers()).To(HaveEach(Satisfy((*Controller).Exited)))

		Expect(deployment.Recover(ctx)).To(Succeed())
		Expect(*lease().HolderIdentity).To(HavePrefix(controllerPods()[0].Name + "_"))
		Expect(leaseAge()).To(BeNumerically("<", time.Minute))
	})

	It("launches a new type in another region, and publishes that region's prices", func() {
		InRegion("eu-west-1")
		Expect(AWS().AddInstanceType("m9g.large", "m8g.large", 0.123)).To(Succeed())
		StartDeployed()
		web := Pods("web", 1)
		CreateReady(NodeClass("e2e"), NodePool("e2e", "e2e", In(corev1.LabelInstanceTypeStable, "m9g.large")), web)
		Expect(Bound(web)[0].Labels).To(And(
			HaveKeyWithValue(corev1.LabelInstanceTypeStable, "m9g.large"), HaveKeyWithValue(corev1.LabelTopologyRegion, "eu-west-1"),
			HaveKeyWithValue(ZoneLabel, HavePrefix("eu-west-1")), HaveKeyWithValue(ZoneIDLabel, HavePrefix("euw1-az"))))

		controller, zone := through(portForward(true)), AWS().Zones()[1]
		for _, name := range []string{"m9g.large", "m5.large"} {
			for _, capacityType := range []string{"on-demand", "spot"} {
				Eventually(Metric(controller, "karpenter_cloudprovider_instance_type_offering_price_estimate", "instance_type", name, "capacity_type", capacityType, "zone", zone.Name)).
					WithPolling(3 * time.Second).Should(Equal(AWS().Price(awssim.Offering{InstanceType: name, Zone: zone, CapacityType: capacityType})))
			}
		}
	})
})
