package plan_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/version"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestPlan(t *testing.T) { Run(t, "plan") }

// manifests has a budget of zero, so that nodes drift and stay to be counted.
const manifests = `
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: main}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-0a}, {id: subnet-0b}, {id: subnet-0c}, {id: subnet-0d}]
  securityGroupSelectorTerms: [{id: sg-01}]
  tags: {owner: ops}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: web}
spec:
  template:
    metadata: {labels: {team: a}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, c5.large]}]
  disruption: {consolidateAfter: Never, budgets: [{nodes: "0"}]}
`

// kubectl runs the real kubectl, with the plugin on its PATH and no AWS settings.
func kubectl(stdin string, args ...string) (output string, code int) {
	paths := Env().Paths
	cmd := exec.Command(filepath.Join(paths.Kubernetes, "kubectl"), args...)
	cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig, "PATH=" + filepath.Join(paths.Root, "bin")}
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), GinkgoWriter
	out, _ := cmd.Output()
	return string(out), cmd.ProcessState.ExitCode()
}

// announce stands in for the controller's Deployment and Lease, since the controller runs as a local process.
func announce(image string) {
	deployment := Pods("karpenter", 0)
	container := &deployment.Spec.Template.Spec.Containers[0]
	container.Image, container.Env = image+version.Get().Provider[1:], []corev1.EnvVar{{Name: "KARPENTER_SERVICE", Value: "karpenter"}}
	lease := &coordinationv1.Lease{Namespace: Namespace, Name: LeaseName,
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new("local"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())}}
	Create(deployment, lease)
	DeferCleanup(func() { Delete(lease) })
}

const (
	officialImage = "public.ecr.aws/karpenter/controller:"
	ourImage      = "plumbline:v0.1.0" + version.TagInfix
)

var _ = BeforeEach(func() { GrantDocumentedRole() })

// report has the fields that docs/plan.md promises.
type report struct {
	Nodes        []plannedNode
	StrandedPods []strandedPod
	Bill         struct{ Before, After float64 }
	Stalls       []struct {
		NodePool, Field string
		NodeClaims      []string
		ForGood         bool
		FirstExpiry     time.Time
	}
}

type strandedPod struct {
	Namespace, Name, Message, State string
	Workload                        struct{ Kind, Name string }
}

type plannedNode struct {
	Name, NodeClaim, NodePool, Action string
	Already, Estimated                bool
}

func plan(stdin string, args ...string) (planned report, code int) {
	GinkgoHelper()
	output, code := kubectl(stdin, append([]string{"plumbline", "plan", "-o", "json", "--as", PluginUser}, args...)...)
	Expect(json.Unmarshal([]byte(output), &planned)).To(Succeed())
	return planned, code
}

// A fleet has one node in each of its zones, and the manifests that were last applied.
type fleet struct {
	manifests string
	applyArgs []string
}

func newFleet(zones string, applyArgs ...string) *fleet {
	GinkgoHelper()
	f := &fleet{manifests: manifests, applyArgs: applyArgs}
	f.apply()
	Eventually(func() bool { return Get(NodePool("web", "main")).StatusConditions().Root().IsTrue() }).Should(BeTrue())
	workloads := lo.Map(strings.Split(zones, ""), func(zone string, _ int) *appsv1.Deployment {
		return Pods(zone, 1, Selecting(ZoneLabel, "us-east-1"+zone))
	})
	for _, workload := range workloads {
		Create(workload)
	}
	for _, workload := range workloads {
		Bound(workload)
	}
	return f
}

func (f *fleet) apply() {
	GinkgoHelper()
	output, code := kubectl(f.manifests, append([]string{"apply", "-f", "-"}, f.applyArgs...)...)
	Expect(code).To(BeZero(), output)
}

// edit replaces pairs of old and new text, plans that and applies it. want has the actions in order of zone, with * for
// "already". The claims that then drift must be exactly those that the plan would replace.
func (f *fleet) edit(want string, pairs ...string) report {
	GinkgoHelper()
	By(fmt.Sprintf("planning and applying %q", pairs))
	f.manifests = strings.NewReplacer(pairs...).Replace(f.manifests)
	planned, code := plan(f.manifests, "-f", "-")

	actions := make([]string, len(planned.Nodes))
	for _, claim := range Claims() {
		node, _ := lo.Find(planned.Nodes, func(node plannedNode) bool { return node.NodeClaim == claim.Name })
		actions[claim.Labels[ZoneLabel][len("us-east-1")]-'a'] = node.Action + lo.Ternary(node.Already, "*", "")
	}
	Expect(strings.Join(actions, " ")).To(Equal(want))
	Expect(code).To(Equal(lo.Ternary(strings.Contains(want, "Replace"), 1, 0)))

	f.apply()
	replaced := lo.FilterMap(planned.Nodes, func(node plannedNode, _ int) (string, bool) { return node.NodeClaim, node.Action == "Replace" })
	Eventually(func() bool {
		class := Get(NodeClass("main"))
		return class.StatusConditions().Root().ObservedGeneration == class.Generation
	}).Should(BeTrue(), "Karpenter has resolved the class")
	Eventually(Drifted).Should(ConsistOf(replaced))
	Consistently(Drifted, 2*time.Second).Should(ConsistOf(replaced))
	return planned
}

const (
	withoutZoneD = ", {id: subnet-0d}"
	withoutTags  = "  tags: {owner: ops}\n"
)

var (
	sameInOtherWords = []string{"[m5.large, c5.large]", "[c5.large, m5.large]", "      nodeClassRef:", "      expireAfter: 43200m\n      nodeClassRef:"}
	inPlace          = []string{"{name: web}", "{name: web, annotations: {plumbline/template-sync: InPlace}}", "team: a", "team: b"}
	notInZoneC       = []string{"requirements: [", "requirements: [{key: topology.kubernetes.io/zone, operator: NotIn, values: [us-east-1c]}, "}
)

func keptTo(zones ...string) []string {
	ids := lo.Map(zones, func(zone string, _ int) string { return AWS().ZoneID("us-east-1" + zone) })
	return []string{"metadata: {name: main}", fmt.Sprintf("metadata: {name: main, annotations: {plumbline/zone-ids: %q}}", strings.Join(ids, ","))}
}

var _ = Describe("plan", func() {
	It("names exactly the claims that the official controller then drifts, and those that a deletion takes", Parity, func() {
		StartStock()
		announce(officialImage)
		f := newFleet("abcd")

		f.edit("Keep Keep Keep Keep", append(keptTo("a"), sameInOtherWords...)...)
		Expect(f.edit("Keep Keep Keep Replace", withoutZoneD, "").StrandedPods).To(ConsistOf(And(HaveField("Name", HavePrefix("d-")), HaveField("Message", ContainSubstring("us-east-1d")))))
		f.edit("Keep Keep Replace Replace*", notInZoneC...)
		f.edit("Replace Replace Replace* Replace*", inPlace...)

		planned, code := plan("", "--delete", "nodepool/web")
		Expect(code).To(Equal(1))
		Expect(planned.Nodes).To(HaveEach(HaveField("Action", "Delete")))
		Expect(planned.StrandedPods).To(HaveLen(2), "those in a and b, which the pool can serve today")
		Delete(NodePool("web", "main"))
		Eventually(func() []karpv1.NodeClaim { return Claims() }).Should(BeEmpty())
	})

	// There is one plugin, so on an older line this holds its answers against a hash that it does not have.
	It("is right about spec.kubelet on this line, or says that it does not know", Parity, func() {
		StartStock()
		f := newFleet("a")
		const dns = "  kubelet: {clusterDNS: [10.0.0.1, 10.0.0.2]}\n"
		f.edit("Replace", withoutTags, withoutTags+dns)
		original := Claims()[0].Name
		Delete(&Claims()[0])
		Eventually(func() []karpv1.NodeClaim { return Claims() }).Should(ConsistOf(And(Not(HaveField("Name", original)), HaveField("Status.NodeName", Not(BeEmpty())))))

		reordered := strings.Replace(f.manifests, "10.0.0.1, 10.0.0.2", "10.0.0.2, 10.0.0.1", 1)
		planned, _ := plan(reordered, "-f", "-")
		Expect(planned.Nodes).To(ConsistOf(HaveField("Action", lo.Ternary(line.Built.TypedKubelet, "Unknown", "Replace"))))
		f.edit("Keep", sameInOtherWords...)
		f.edit("Replace", "kubelet: {", "kubelet: {maxPods: 20, ")
	})

	It("does so under Plumbline, with edits in place, zone IDs and server-side apply", Ours, func() {
		Start()
		announce(ourImage)
		f := newFleet("abcd", "--server-side")

		f.edit("Edit Edit Edit Edit", append(inPlace, sameInOtherWords...)...)
		Eventually(func() []string { return Values(Nodes(), "team") }).Should(HaveEach("b"))
		f.edit("Keep Keep Keep Replace", keptTo("a", "b", "c")...)
		f.edit("Keep Keep Replace Replace*", notInZoneC...)
		f.edit("Replace Replace Replace* Replace*", withoutTags, "")
	})
})

var _ = Describe("check --swap", func() {
	It("says that an annotation which the official controller ignores will drift a node", Ours, func() {
		official := StartStock()
		announce(officialImage)
		f := newFleet("ab")
		Expect(lo.T2(kubectl("", "plumbline", "check", "--swap")).B).To(BeZero())
		f.edit("Keep Keep", keptTo("b")...)

		output, code := kubectl("", "plumbline", "check", "--swap", "-o", "json")
		var checked struct{ Swap report }
		Expect(json.Unmarshal([]byte(output), &checked)).To(Succeed())
		Expect(code).To(Equal(1))
		Expect(checked.Swap.Nodes).To(ConsistOf(HaveField("Action", "Replace")))

		official.Kill()
		Start()
		Eventually(Drifted).Should(ConsistOf(checked.Swap.Nodes[0].NodeClaim))
	})
})
