package kubelet_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap/mime"
	"github.com/kballard/go-shellquote"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/agent"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// withoutHardware is what a kubelet needs to run with no cgroups, disks or firewall of its own.
var withoutHardware = map[string]any{
	"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
	"containerRuntimeEndpoint": runtimeEndpoint, "enableServer": false, "address": "127.0.0.1", "healthzPort": 0,
	"cgroupsPerQOS": false, "enforceNodeAllocatable": []string{}, "failSwapOn": false, "failCgroupV1": false,
	"localStorageCapacityIsolation": false, "makeIPTablesUtilChains": false, "protectKernelDefaults": true,
	"volumePluginDir": "/var/lib/kubelet/volume-plugins", "resolvConf": "",
}

// kubeletOf hands a kubelet the flags and the configuration in an instance's NodeConfig, as nodeadm does. It shares no
// code with the node agent, whose reading of user data is what the other suites take on trust.
func kubeletOf(instance awssim.Instance) kubelet {
	GinkgoHelper()
	archive := lo.Must(mime.NewArchive(instance.Template.UserData))
	Expect(archive).To(HaveLen(1))
	var nodeConfig struct {
		Spec struct {
			Kubelet struct {
				Config map[string]any
				Flags  []string
			}
		}
	}
	Expect(yaml.Unmarshal([]byte(archive[0].Content), &nodeConfig)).To(Succeed())

	name := agent.NodeName(instance)
	kubeconfig := lo.Must(clientcmd.LoadFromFile(Env().ControlPlane.Kubeconfig))
	for _, user := range kubeconfig.AuthInfos {
		user.Impersonate, user.ImpersonateGroups = "system:node:"+name, []string{"system:nodes"}
	}
	return kubelet{
		path:       filepath.Join(Env().Paths.Kubernetes, "kubelet"),
		apiServer:  strings.TrimPrefix(Cluster.Config.Host, "https://"),
		kubeconfig: lo.Must(clientcmd.Write(*kubeconfig)),
		config:     lo.Must(yaml.Marshal(lo.Assign(nodeConfig.Spec.Kubelet.Config, withoutHardware))),
		flags: append(lo.Must(shellquote.Split(strings.Join(nodeConfig.Spec.Kubelet.Flags, " "))),
			"--hostname-override="+name, "--provider-id="+instance.ProviderID()),
	}
}

var _ = It("A real kubelet registers from the user data, with its zone, its AZ ID and the pool's labels and taints", Ours, func() {
	if _, err := os.Stat(filepath.Join(Env().Paths.Kubernetes, "kubelet")); err != nil {
		Skip("KUBERNETES_BIN has no kubelet")
	}
	if os.Geteuid() != 0 {
		Skip("a kubelet needs root")
	}
	Start()
	Env().Agent.HoldBoots()
	// A launch does not wait for a slow template, and its node may then get the AZ ID later.
	AWS().SetDelays(awssim.Delays{})
	taint := corev1.Taint{Key: "team", Value: "web", Effect: corev1.TaintEffectNoSchedule}
	startup := corev1.Taint{Key: "example.com/cni", Effect: corev1.TaintEffectNoExecute}
	pool := NodePool("e2e", "e2e")
	// The second label would stop a kubelet from starting, so it has to reach the node in another way.
	pool.Spec.Template.Labels = map[string]string{"team": "web", "node-restriction.kubernetes.io/trusted": "yes"}
	pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{taint}, []corev1.Taint{startup}
	CreateReady(NodeClass("e2e"), pool, Pods("web", 1, Tolerating("team")))
	Eventually(AWS().Instances).ShouldNot(BeEmpty())
	instance := AWS().Instances()[0]

	running, err := kubeletOf(instance).start(GinkgoWriter)
	if errors.Is(err, errNoNamespaces) {
		Skip(err.Error())
	}
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(running.stop)
	Eventually(func() ([]corev1.Node, error) {
		if running.ctx.Err() != nil {
			return nil, StopTrying("the kubelet has ended")
		}
		return Nodes(), nil
	}).Should(ConsistOf(HaveField("Labels", HaveKey(karpv1.NodeRegisteredLabelKey))))

	node := Nodes()[0]
	first := FirstWrite(node)
	Expect(first.Status.NodeInfo.ContainerRuntimeVersion).To(HavePrefix("fakeRuntime"), "the node agent reports no runtime")
	Expect(first.Labels).To(And(HaveKeyWithValue("team", "web"), HaveKeyWithValue(ZoneIDLabel, instance.Zone.ID),
		HaveKeyWithValue(ZoneLabel, instance.Zone.Name), HaveKeyWithValue(corev1.LabelTopologyRegion, awssim.Region)))
	Expect(first.Spec.Taints).To(ContainElements(taint, startup, karpv1.UnregisteredNoExecuteTaint))
	Expect(node.Labels).To(HaveKeyWithValue("node-restriction.kubernetes.io/trusted", "yes"))
})
