package templatesync_test

import (
	_ "embed"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

//go:embed testdata/taint-flag.yaml
var taintFlagCase string

const unregistered = "karpenter.sh/unregistered:NoExecute"

func nodeConfig(flags string) string {
	return "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet:\n    flags: [" + flags + "]\n"
}

func classWith(name, userData string) *awsv1.EC2NodeClass {
	class := NodeClass(name)
	class.Spec.UserData = &userData
	return class
}

func customClass(name, flags string) *awsv1.EC2NodeClass {
	class := classWith(name, "#!/bin/sh\nkubelet "+flags)
	class.Spec.AMIFamily, class.Spec.AMISelectorTerms = &awsv1.AMIFamilyCustom, []awsv1.AMISelectorTerm{{ID: awssim.ImageAMD64}}
	return class
}

// strictPool adds a NoExecute taint to teamPool.
func strictPool(name string) *karpv1.NodePool {
	pool := teamPool(name, name, "")
	pool.Spec.Template.Spec.Taints = taints("dedicated=a:NoSchedule", "evict:NoExecute")
	return pool
}

var _ = Describe("A new NodeClaim", Parity, func() {
	It("carries the template's labels, annotations, taints and startup taints, in a dynamic or a static pool", func() {
		Start(Variables{"FEATURE_GATES": "StaticCapacity=true"})
		dynamic, static := teamPool("dynamic", "e2e", ""), teamPool("static", "e2e", "")
		static.Spec.Replicas = new(int64(1))
		dynamic.Spec.Template.Spec.StartupTaints, static.Spec.Template.Spec.StartupTaints = taints("cni:NoSchedule"), taints("cni:NoSchedule")
		CreateReady(NodeClass("e2e"), dynamic, static, Pods("web", 1, OnPool("dynamic"), Tolerating("dedicated")))

		for _, pool := range []string{"dynamic", "static"} {
			Eventually(Claims).WithArguments(pool).Should(ConsistOf(And(
				HaveField("Labels", HaveKeyWithValue("team", "a")), HaveField("Annotations", HaveKeyWithValue("owner", "ops")),
				HaveField("Spec.Taints", taints("dedicated=a:NoSchedule")), HaveField("Spec.StartupTaints", taints("cni:NoSchedule")))))
		}
	})
})

var _ = Describe("A joining node", Ours, func() {
	It("has the pool's taints and those of its own kubelet flag in its first version, with the EC2NodeClass unchanged", func() {
		Start()
		CreateManifest(taintFlagCase)
		userData := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: application/node.eks.aws\n\n" +
			nodeConfig(`--register_with_taints, '"own=1:NoSchedule"'`) + "--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\ntrue\n--B--\n"
		class, pool := classWith("archive", userData), teamPool("archive", "archive", "")
		pool.Spec.Template.Spec.StartupTaints = taints("cni:NoSchedule")
		builds := Pods("builds", 1, OnPool("dedicated"), Tolerating("dedicated"))
		CreateReady(class, pool, builds, Pods("web", 1, OnPool("archive"), Tolerating("dedicated")))

		bare := FirstWrite(Bound(builds)[0])
		Expect(settledTaints(bare)).To(ConsistOf(taints("cni=pending:PreferNoSchedule", "dedicated=builds:NoSchedule", unregistered)))
		Expect(bare.Labels).To(HaveKey(ZoneIDLabel))
		Eventually(Nodes).WithArguments("archive").Should(HaveLen(1))
		Expect(settledTaints(FirstWrite(Nodes("archive")[0]))).To(ConsistOf(taints("own=1:NoSchedule", "dedicated=a:NoSchedule", "cni:NoSchedule", unregistered)))
		Expect(*Get(class).Spec.UserData).To(Equal(userData))
		claim := Claims("archive")[0]
		Expect(claim.Annotations).To(HaveKeyWithValue(awsv1.AnnotationEC2NodeClassHash, Get(class).Annotations[awsv1.AnnotationEC2NodeClassHash]))
	})

	It("is launched as stock would, and tainted at registration, when the merged user data is over 16 KB", func() {
		controller := Start()
		own := lo.Times(70, func(i int) string { return fmt.Sprintf("%s%d=%[1]s:PreferNoSchedule", strings.Repeat("k", 55), i) })
		pool := strictPool("large")
		pool.Spec.Template.Spec.StartupTaints = taints("cni:NoSchedule")
		node := launch(1, classWith("large", nodeConfig("'--register-with-taints="+strings.Join(own, ",")+"'")), pool)[0]

		Expect(settledTaints(FirstWrite(node))).To(ConsistOf(taints(own...)))
		Expect(settledTaints(&node)).To(ConsistOf(taints(append(own, "dedicated=a:NoSchedule")...)), "neither the startup taint, nor NoExecute on a node that was open to pods")
		Eventually(Messages("ConfigurationProblem", "large"), soon).Should(ContainElement(ContainSubstring("16 KB")))
		Eventually(Messages("TemplateDiverged", node.Name), soon).Should(ConsistOf(ContainSubstring("taint evict:NoExecute is missing")))
		Expect(Metric(controller, "plumbline_taint_merge_fallbacks_total", "reason", "too_large")()).To(BeNumerically(">=", 1))
	})

	It("gets what it came without however it joined, unless its owner syncs the taints", func() {
		Start()
		nodes := launch(1,
			classWith("script", "#!/bin/sh\nkubelet --register-with-taints="+unregistered), strictPool("script"),
			customClass("custom", "--register-with-taints="+unregistered), strictPool("custom"),
			customClass("owned", "--node-labels=karpenter.sh/do-not-sync-taints=true"), strictPool("owned"))
		script, custom, owned := nodes[0], nodes[1], nodes[2]

		Expect(Values(nodes, "team")).To(HaveEach("a"))
		for _, node := range []corev1.Node{script, custom} {
			Expect(settledTaints(&node)).To(ConsistOf(taints("dedicated=a:NoSchedule", "evict:NoExecute")))
			Eventually(Messages("TemplateCompleted", node.Name), soon).Should(ConsistOf(HaveSuffix("taint dedicated=a:NoSchedule, taint evict:NoExecute.")))
		}
		Expect(Messages("TemplateCompleted", custom.Name)()).To(ConsistOf(ContainSubstring("label team=a")))
		Eventually(Messages("TemplateDiverged", owned.Name), soon).Should(ConsistOf(ContainSubstring("taint dedicated=a:NoSchedule is missing")))
		Expect(taintsOf(owned)()).To(BeEmpty())
		Expect(Messages("TemplateDiverged", script.Name, custom.Name)()).To(BeEmpty())
	})
})
