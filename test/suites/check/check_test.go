package check_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/upstream/line"
	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestCheck(t *testing.T) { Run(t, "check") }

const (
	reason = "ConfigurationProblem"
	gauge  = "plumbline_configuration_problems"
	// promptly is well over the three seconds that a finding takes to settle.
	promptly = 30 * time.Second
)

// kubectl runs the real kubectl, with the plugin on its PATH and no AWS settings.
func kubectl(stdin string, args ...string) (output string, code int) {
	paths := Env().Paths
	cmd := exec.Command(filepath.Join(paths.Kubernetes, "kubectl"), args...)
	cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig, "PATH=" + filepath.Join(paths.Root, "bin")}
	cmd.Stdin = strings.NewReader(stdin)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func ready(pool *karpv1.NodePool) func() bool {
	return func() bool { return Get(pool).StatusConditions().Root().IsTrue() }
}

var _ = Describe("The controller", func() {
	It("reports a stray space and the zone that it costs, leaves both objects Ready, and stops once they are mended", Ours, func() {
		controller := Start()
		class := NodeClass("main")
		class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: " subnet-0d"}}
		pool := NodePool("monitoring", "main", In(ZoneLabel, "us-east-1a", "us-east-1d"))
		// The pool comes first, as it may in one apply. That its class is missing for a moment is not a problem.
		Create(pool, class)

		Eventually(Messages(reason, "main"), promptly).Should(ConsistOf(
			`spec.subnetSelectorTerms[1].id is " subnet-0d", which matches no subnet. Remove the leading space.`))
		Eventually(Messages(reason, "monitoring"), promptly).Should(ConsistOf(ContainSubstring("allows us-east-1d, where EC2NodeClass main has no subnet")))
		Expect(Metric(controller, gauge, "kind", "EC2NodeClass", "name", "main", "code", "MalformedID", "severity", "error")()).To(Equal(1.0))
		Expect(Metric(controller, gauge)()).To(Equal(2.0))
		Eventually(ready(pool)).Should(BeTrue())
		Expect(Get(class).Status.Subnets).To(ConsistOf(HaveField("ID", "subnet-0a")), "the ID is not trimmed")

		Edit(class, func(class *awsv1.EC2NodeClass) { class.Spec.SubnetSelectorTerms[1].ID = "subnet-0d" })
		Eventually(Metric(controller, gauge), promptly).Should(BeZero())
	})

	It("asks EC2 about each of several terms, and names only those that match nothing", Ours, func() {
		controller := Start()
		typo := map[string]string{"karpenter.sh/discovery": "sandbx"}
		class := NodeClass("main")
		class.Spec.SubnetSelectorTerms = append(class.Spec.SubnetSelectorTerms, awsv1.SubnetSelectorTerm{Tags: typo})
		class.Spec.SecurityGroupSelectorTerms = append(class.Spec.SecurityGroupSelectorTerms, awsv1.SecurityGroupSelectorTerm{Tags: typo})
		Create(class)
		Eventually(func() []awsv1.AMI { return Get(class).Status.AMIs }).ShouldNot(BeEmpty())
		Edit(class, func(class *awsv1.EC2NodeClass) {
			class.Spec.AMIFamily = new(awsv1.AMIFamilyAL2023)
			class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{ID: "ami-0gone"}, {ID: class.Status.AMIs[0].ID}}
		})

		Eventually(Metric(controller, gauge, "code", "TermMatchesNothing"), promptly).Should(Equal(3.0))
		Eventually(Messages(reason, "main")).Should(ConsistOf(
			HavePrefix(`spec.subnetSelectorTerms[1] (tag "karpenter.sh/discovery=sandbx") matches no subnet.`),
			HavePrefix("spec.securityGroupSelectorTerms[1]"),
			HavePrefix(`spec.amiSelectorTerms[0] (id "ami-0gone")`)))
		Expect(Get(class).Status.Subnets).To(HaveLen(3), "asking must not disturb what the class resolves to")

		Delete(class)
		Eventually(Metric(controller, gauge), promptly).Should(BeZero())
	})

	It("reports pruned taints and impossible requirements, but not a shortage of capacity", Ours, func() {
		controller := Start()
		AWS().SetFleetErrors(func(awssim.Offering) string { return "InsufficientInstanceCapacity" })
		short := NodePool("short", "main", In(corev1.LabelInstanceTypeStable, "m5.large"))
		Create(NodeClass("main"), short, Pods("web", 1, OnPool("short")))
		Eventually(Messages("InsufficientCapacityError")).ShouldNot(BeEmpty())
		Edit(short, func(pool *karpv1.NodePool) { pool.Spec.Weight = new(int32(1)) })

		Create(NodePool("impossible", "main", In(corev1.LabelArchStable, "arm64"), In(awsv1.LabelInstanceCPUManufacturer, "intel")))
		Expect(kubectl(`{"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "builds"}, "spec": {
			"taints": [{"key": "builds", "effect": "NoSchedule"}],
			"template": {"spec": {"requirements": [], "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "main"}}}}}`,
			"apply", "--validate=false", "-f", "-")).To(ContainSubstring("created"))

		Eventually(Messages(reason, "builds"), promptly).Should(ConsistOf(HaveSuffix("Move it to spec.template.spec.taints.")))
		Eventually(Messages(reason, "impossible"), promptly).Should(ConsistOf(ContainSubstring(
			"requirements[0] kubernetes.io/arch In [arm64]; requirements[1] karpenter.k8s.aws/instance-cpu-manufacturer In [intel].")))
		Expect(Metric(controller, gauge, "name", "short")()).To(BeZero())
	})

	It("reports user data, budgets and annotations, and obeys an object that silences a check", Ours, func() {
		controller := Start()
		class := NodeClass("main")
		class.Spec.UserData = new("#!/bin/bash\n/etc/eks/bootstrap.sh secret")
		pool := NodePool("main", "main")
		pool.Annotations = map[string]string{"plumbline/template-sync": "inplace"}
		pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "2", Schedule: new("0 1 * * *"), Duration: &metav1.Duration{Duration: 4 * time.Hour}}}
		Create(class, pool)

		Eventually(Messages(reason, "main"), promptly).Should(ConsistOf(
			And(HavePrefix("Line 2 of spec.userData calls bootstrap.sh"), Not(ContainSubstring("secret"))),
			ContainSubstring("for 20 hours a day"),
			ContainSubstring(`"inplace"`)))
		Expect(Metric(controller, gauge)()).To(Equal(3.0))

		Edit(pool, func(pool *karpv1.NodePool) { pool.Annotations["plumbline/ignore-checks"] = "Budget" })
		Eventually(Metric(controller, gauge, "code", "Budget"), promptly).Should(BeZero())
		Expect(Metric(controller, gauge)()).To(Equal(2.0))
	})

	It("says nothing with the Explain gate off", Parity, func() {
		Start(Gates("Explain=false"))
		pool := NodePool("main", "main", In(ZoneLabel, "us-east-1a", "us-east-1d"))
		Create(NodeClass("main"), pool)
		Eventually(ready(pool)).Should(BeTrue())
		Consistently(Messages(reason), 6*time.Second).Should(BeEmpty())
	})
})

var _ = Describe("kubectl plumbline", func() {
	It("agrees with the API server about which files are valid", Parity, func() {
		example := string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Provider, "examples", "v1", "general-purpose.yaml"))))
		example = strings.ReplaceAll(example, "${CLUSTER_NAME}", "prod")
		for _, c := range []struct {
			old, replacement string
			code             int
		}{
			{"", "", 0},
			{`["2"]`, `["4"]`, 0},
			{"  template:", "  limits:\n  weight: 0x10\n  template:", 0},
			{`["2"]`, `[2]`, 1},
			{`["2"]`, `["2", "3"]`, 1},
			{"  template:", "  limits: {cpu: 1.5}\n  template:", 1},
			// v1.14 has no default for consolidateAfter.
			{"  template:", "  disruption: {consolidationPolicy: WhenEmpty}\n  template:", lo.Ternary(line.Built.Name == "1.14", 1, 0)},
			{"  template:", "  template:\n    metadata: {labels: {gpu: on}}", 1},
			{"  template:", "  wieght: 1\n  template:", 1},
			{"  role:", "  instanceProfile: nodes\n  role:", 1},
		} {
			Expect(example).To(ContainSubstring(c.old))
			manifest := strings.Replace(example, c.old, c.replacement, 1)
			server, serverCode := kubectl(manifest, "create", "--dry-run=server", "-f", "-")
			ours, ourCode := kubectl(manifest, "plumbline", "check", "-f", "-", "--karpenter", line.Built.Name)
			Expect([]int{serverCode, ourCode}).To(HaveEach(c.code), "%s\n%s%s", c.replacement, server, ours)
		}
	})

	It("says how many nodes each fix replaces, and its patches drift just those", Parity, func() {
		StartStock()
		class := NodeClass("main")
		class.Spec.UserData = new("#!/bin/bash\n/etc/eks/bootstrap.sh prod")
		pool := NodePool("main", "main", In(awsv1.LabelInstanceFamily, "m5", "m6g"), In(corev1.LabelArchStable, "amd64"))
		pool.Labels = map[string]string{"team": "a"}
		web := Pods("web", 1)
		Create(class, pool, web)
		Bound(web)

		output, _ := kubectl("", "plumbline", "check", "-o", "json")
		var report findings.Report
		Expect(json.Unmarshal([]byte(output), &report)).To(Succeed(), output)
		found := lo.KeyBy(report.Findings, func(f findings.Finding) string { return string(f.Code) })
		Expect(lo.MapValues(found, func(f findings.Finding, _ string) diagnose.Cost { return *f.Cost })).To(Equal(
			map[string]diagnose.Cost{"Bootstrap": {Replace: 1}, "Misplaced": {Replace: 1}, "DeadValue": {}}))

		Expect(kubectl("", "patch", "nodepool", "main", "--type=json", "-p", found["DeadValue"].Patch)).To(ContainSubstring("patched"))
		Consistently(Drifted, 3*time.Second).Should(BeEmpty())
		Expect(kubectl("", "patch", "nodepool", "main", "--type=json", "-p", found["Misplaced"].Patch)).To(ContainSubstring("patched"))
		Eventually(Drifted, promptly).Should(HaveLen(1))
		Expect(kubectl("", "plumbline", "check", "--ignore", "Bootstrap")).To(ContainSubstring("0 errors, 0 notes.\nSilenced 1 finding."))
	})

	It("checks a cluster that runs the official controller, and lists its zones", Parity, func() {
		StartStock()
		pool := NodePool("main", "main", In(ZoneIDLabel, AWS().ZoneID("us-east-1b")))
		pool.Spec.Template.Labels = map[string]string{"team": "a"}
		web := Pods("web", 1)
		Create(NodeClass("main"), pool, web)
		node := Bound(web)[0]

		Expect(kubectl("", "plumbline", "check")).To(HavePrefix("Checked 3 Karpenter objects: 0 errors, 0 notes."))
		Expect(kubectl("", "plumbline", "zones")).To(And(
			MatchRegexp(`us-east-1a +%s +0 +subnet-0a +<none>`, AWS().ZoneID("us-east-1a")),
			MatchRegexp(`us-east-1b +%s +1 +subnet-0b +main`, AWS().ZoneID("us-east-1b"))))

		Edit(&node, func(node *corev1.Node) { delete(node.Labels, "team") })
		Create(NodePool("crossed", "main", In(ZoneLabel, "us-east-1a"), In(ZoneIDLabel, AWS().ZoneID("us-east-1b"))))
		output, code := kubectl("", "plumbline", "check")
		Expect(output).To(And(
			ContainSubstring("error: Node %s: It differs from NodePool main: label team=a is missing.", node.Name),
			ContainSubstring("error: NodePool crossed: No zone satisfies")))
		Expect(code).To(Equal(1))
	})
})
