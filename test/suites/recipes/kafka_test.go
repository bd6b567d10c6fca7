package recipes_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestRecipes(t *testing.T) { Run(t, "Recipes") }

// racks are the zones that examples/kafka names.
var racks = []string{"use1-az1", "use1-az4", "use1-az5"}

var _ = Describe("The Kafka recipe", Ours, func() {
	It("gives each consumer the rack of the broker in its own zone, though their accounts name the zones differently", func(ctx context.Context) {
		By("running the consumers in one account")
		openAccount(ctx, 1)
		Expect(Cluster.Apply(ctx, example("consumers.yaml"))).To(Succeed())
		consumers := placed("consumer")
		consumersZones := zoneNamesByRack(ctx, consumers, `client\.rack=(\S*)`)

		By("refusing to start on a node that has no AZ ID")
		Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "unlabelled"}})
		consumers[0].Spec.NodeName = "unlabelled"
		Expect(runContainers(ctx, consumers[0])).Error().To(MatchError(ContainSubstring("is not found")))

		By("running the brokers in another, on volumes that know their zone only by name")
		openAccount(ctx, 2)
		for i, rack := range racks {
			CreateManifest(volume(i, zoneOfRack(rack).Name))
		}
		Expect(Cluster.Apply(ctx, example("brokers.yaml"))).To(Succeed())
		brokersZones := zoneNamesByRack(ctx, placed("kafka"), `KAFKA_BROKER_RACK=(\S*)`)

		Expect(lo.Keys(consumersZones)).To(ConsistOf(racks))
		Expect(lo.Keys(brokersZones)).To(ConsistOf(racks))
		Expect(brokersZones).NotTo(Equal(consumersZones), "zone names would have done as well")
	})
})

func example(name string) string {
	return string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Root, "examples", "kafka", name))))
}

// openAccount starts afresh with another mapping of zones, and with subnets in all six for the class to choose from.
func openAccount(ctx context.Context, seed uint64) {
	GinkgoHelper()
	Expect(Env().Reset(ctx, seed)).To(Succeed())
	Start()
	const subnets = "subnetSelectorTerms:\n    - tags: "
	account := example("account.yaml")
	widened := strings.Replace(account, subnets+"{karpenter.sh/discovery: sandbox}", subnets+"{zones: all}", 1)
	Expect(widened).NotTo(Equal(account))
	Expect(Cluster.Apply(ctx, widened)).To(Succeed())
	Eventually(func() bool { return Get(NodePool("kafka", "kafka")).StatusConditions().Root().IsTrue() }).Should(BeTrue())
	Expect(Get(NodeClass("kafka")).Status.Subnets).To(HaveLen(len(racks)))
}

func zoneOfRack(rack string) awssim.Zone {
	return lo.Must(lo.Find(AWS().Zones(), func(zone awssim.Zone) bool { return zone.ID == rack }))
}

// volume is what the EBS driver would have made for a broker.
func volume(broker int, zone string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: kafka-%[1]d}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: ebs.csi.aws.com, volumeHandle: vol-0%[1]d}
  claimRef: {namespace: default, name: data-kafka-%[1]d}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}`, broker, ZoneLabel, zone)
}

// placed waits until an app's three pods are bound.
func placed(app string) []corev1.Pod {
	GinkgoHelper()
	workload := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	Eventually(PodsOf).WithArguments(workload).Should(And(HaveLen(3), HaveEach(HaveField("Spec.NodeName", Not(BeEmpty())))))
	return PodsOf(workload)
}

// zoneNamesByRack finds the rack that each pod gives Kafka, and checks it against where EC2 says that the pod is.
func zoneNamesByRack(ctx context.Context, pods []corev1.Pod, setting string) map[string]string {
	GinkgoHelper()
	names := map[string]string{}
	instances := lo.KeyBy(AWS().Instances(), awssim.Instance.ProviderID)
	for _, pod := range pods {
		zone := instances[Get(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}).Spec.ProviderID].Zone
		given, err := runContainers(ctx, pod)
		Expect(err).NotTo(HaveOccurred())
		Expect(regexp.MustCompile(setting).FindStringSubmatch(given)).To(HaveExactElements(Not(BeEmpty()), zone.ID), given)
		names[zone.ID] = zone.Name
	}
	return names
}

// runContainers runs a pod's commands on this machine, as its service account. In Kafka's place is a program that
// prints what Kafka would have been given, and that is returned.
func runContainers(ctx context.Context, pod corev1.Pod) (string, error) {
	token := lo.Must(Cluster.Clientset.CoreV1().ServiceAccounts(pod.Namespace).
		CreateToken(ctx, pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))
	kubeconfig := lo.Must(Env().ControlPlane.WriteKubeconfig("pod", token.Status.Token))
	volume := GinkgoT().TempDir()
	local := strings.NewReplacer("/rack/", volume+"/", "/etc/kafka/docker/run", "env", "/opt/kafka/bin/kafka-console-consumer.sh", "echo")

	var output []byte
	for _, container := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
		Expect(container.VolumeMounts).To(ContainElement(corev1.VolumeMount{Name: "rack", MountPath: "/rack"}))
		args := lo.Map(container.Command, func(arg string, _ int) string { return local.Replace(arg) })
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Env = []string{"PATH=" + Env().Paths.Kubernetes + ":" + os.Getenv("PATH"), "HOME=" + volume, "KUBECONFIG=" + kubeconfig}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef.FieldPath == "spec.nodeName" {
				variable.Value = pod.Spec.NodeName
			}
			cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
		}
		var err error
		if output, err = cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("container %s: %w: %s", container.Name, err, output)
		}
	}
	return string(output), nil
}
