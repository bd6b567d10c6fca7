package explain_test

import (
	"fmt"
	"os/exec"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// why is for Eventually. It returns the plugin's output, and then its exit code.
func why(args ...string) func() string {
	return func() string {
		cmd := exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), append([]string{"why", "-n", Namespace}, args...)...)
		cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig}
		output, _ := cmd.CombinedOutput()
		return fmt.Sprintf("%sexit %d", output, cmd.ProcessState.ExitCode())
	}
}

// dedicatedPool has only m5.large, and a taint, so that the cases of one spec keep apart.
func dedicatedPool(name, class string) *karpv1.NodePool {
	pool := NodePool(name, class, In(corev1.LabelInstanceTypeStable, "m5.large"))
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: corev1.TaintEffectNoSchedule}}
	pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("4")}
	return pool
}

func daemonSet(name string, options ...PodOption) *appsv1.DaemonSet {
	like := Pods(name, 1, options...)
	return &appsv1.DaemonSet{ObjectMeta: like.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template}}
}

const ebsVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: ebs.csi.aws.com, volumeHandle: vol-0data}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: topology.ebs.csi.aws.com/zone, operator: In, values: [us-east-1b]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], storageClassName: "", volumeName: data, resources: {requests: {storage: 1Gi}}}
`

var _ = Describe("A pod that cannot use the nodes launched for it", func() {
	It("is told how they differ from what Karpenter expected, and a loop is reported on its pool", Ours, func() {
		controller := Start()
		tainting := NodeClass("tainting")
		tainting.Spec.UserData = new(`{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {flags: ["--register-with-taints=node.cilium.io/agent-not-ready=true:NoSchedule"]}}}`)
		db := Pods("db", 1, OnPool("db"), Tolerating("db"))
		db.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		CreateManifest(ebsVolume)
		CreateReady(NodeClass("main"), tainting, dedicatedPool("web", "tainting"), dedicatedPool("db", "main"),
			daemonSet("ebs-csi-node"), db, Pods("web", 1, OnPool("web"), Tolerating("web")))

		Eventually(Messages(reason)).Should(And(
			saying("each new node of NodePool web has the taint node.cilium.io/agent-not-ready", "userData of EC2NodeClass tainting", "startupTaints"),
			saying("lacks the label topology.ebs.csi.aws.com/zone", "ebs-csi-node does not tolerate the taint db")))
		Eventually(Messages("LaunchLoop", "web")).Should(saying("Nodes are launched in a loop"))
		Eventually(Metric(controller, "plumbline_launch_loop_nodes", "nodepool", "web")).Should(BeEquivalentTo(2))
		Expect(Messages(reason)()).NotTo(saying("spec.limits"))
		Expect(why()()).To(And(ContainSubstring("stuck (LaunchLoop)"), ContainSubstring("stuck (NodeMismatch)"),
			MatchRegexp(`see that something removes it\.\n +Not rehearsed: .* This replaces 2 nodes\.`), MatchRegexp(`from that userData\.\n +Not rehearsed: .* This replaces 2 nodes\.`), HaveSuffix("exit 1")))

		By("asking as someone who can read only the namespace")
		binding := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{GenerateName: "viewer-"},
			RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "viewer"}}}
		Create(binding)
		Eventually(why("deploy/web", "--as", "viewer")).Should(And(ContainSubstring("stuck (LaunchLoop)"), ContainSubstring("forbidden"), HaveSuffix("exit 1")))
	})
})

var _ = Describe("A workload that cannot create its pods", func() {
	It("is named by kubectl plumbline why, with the API server's reason", Parity, func() {
		web := Pods("web", 1)
		web.Spec.Template.Spec.PriorityClassName = "absent"
		Create(web)
		Eventually(why("deploy/web")).Should(And(ContainSubstring("no PriorityClass with name absent"), HaveSuffix("exit 1")))
	})
})
