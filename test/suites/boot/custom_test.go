package boot_test

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

const standInUserData = `#!/bin/bash
/etc/eks/bootstrap.sh sandbox --kubelet-extra-args '--node-labels=plumbline/labels=pending --register-with-taints=karpenter.sh/unregistered=plumbline-taints:NoExecute'`

// launchTeams returns a node of each of two pools that share one class with the stand-ins, by team.
func launchTeams() map[string]corev1.Node {
	class := classOf(awsv1.AMIFamilyCustom)
	class.Spec.UserData = new(standInUserData)
	Create(class)
	teams := []string{"red", "blue"}
	for _, team := range teams {
		pool := NodePool(team, class.Name, In(corev1.LabelInstanceTypeStable, "m5.large"))
		// A kubelet would refuse to start with the second label.
		pool.Spec.Template.Labels = map[string]string{"team": team, "node-restriction.kubernetes.io/team": team}
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Value: team, Effect: corev1.TaintEffectNoSchedule}}
		CreateReady(pool, Pods(team, 1, OnPool(team), Tolerating("team")))
	}
	return lo.SliceToMap(teams, func(team string) (string, corev1.Node) { return team, Bound(Pods(team, 1))[0] })
}

func belongTo(team string) types.GomegaMatcher {
	return And(HaveField("Labels", HaveKeyWithValue("team", team)), HaveField("Spec.Taints", ContainElement(And(HaveField("Key", "team"), HaveField("Value", team)))))
}

var _ = Describe("Custom user data with the stand-ins", func() {
	gated := HaveField("Spec.Taints", ContainElement(karpv1.UnregisteredNoExecuteTaint))

	It("gives each pool's node that pool's labels and taints, and its zone, in its first write", Ours, func() {
		Start()
		for team, node := range launchTeams() {
			Expect(FirstWrite(node)).To(And(belongTo(team), gated, HaveField("Labels", Not(HaveKey("plumbline/labels")))))
			expectBornWithZoneID([]corev1.Node{node})
		}
	})

	It("gives it the labels and taints on a fallback template too", Ours, func() {
		Start(Variables{"PLUMBLINE_LAUNCH_TEMPLATE_BUDGET": "0"})
		for team, node := range launchTeams() {
			Expect(FirstWrite(node)).To(And(belongTo(team), gated, HaveField("Labels", Not(HaveKey(ZoneIDLabel)))))
		}
	})

	It("still boots a correct node under the official controller, which the swap then keeps", Parity, func() {
		stock := StartStock()
		for team, node := range launchTeams() {
			Expect(FirstWrite(node).Spec.Taints).To(ContainElement(HaveField("Key", karpv1.UnregisteredTaintKey)))
			Expect(node).To(belongTo(team))
			Expect(node.Spec.Taints).NotTo(ContainElement(HaveField("Key", karpv1.UnregisteredTaintKey)))
		}
		stock.Kill()
		Start()
		Consistently(Drifted, "10s").Should(BeEmpty())
	})
})
