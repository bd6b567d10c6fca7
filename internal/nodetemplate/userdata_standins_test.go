package nodetemplate_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func TestFillStandIns(t *testing.T) {
	const (
		labels = "karpenter.sh/capacity-type=spot,team=a"
		both   = "karpenter.sh/capacity-type=spot,karpenter.sh/do-not-sync-taints=true,team=a"
		taints = "dedicated=a:NoSchedule,cni:NoSchedule,karpenter.sh/unregistered:NoExecute"
	)
	claim := &karpv1.NodeClaim{}
	claim.Labels = map[string]string{"team": "a", "node-role.kubernetes.io/worker": "a kubelet refuses this"}
	claim.Spec.Taints, claim.Spec.StartupTaints = templatetest.Taints("dedicated=a:NoSchedule"), templatetest.Taints("cni:NoSchedule")
	fill := func(family, userData string) string {
		filled, _ := nodetemplate.FillStandIns(templatetest.Class(family, userData), claim, "spot")
		return filled
	}
	g := NewWithT(t)
	for userData, want := range map[string]string{
		"--node-labels=" + apis.LabelsStandIn + " --register-with-taints=" + apis.TaintsStandIn: "--node-labels=" + both + " --register-with-taints=" + taints,
		"'own=x," + apis.LabelsStandIn + "'\r\n":                                                "'own=x," + labels + "'\r\n",
		"${LABELS:-" + apis.LabelsStandIn + "}":                                                 "${LABELS:-" + labels + "}",
		apis.TaintsStandIn + ",own:NoSchedule":                                                  taints + ",own:NoSchedule",
		"example.com/" + apis.LabelsStandIn:                                                     "",
		apis.LabelsStandIn + "-review":                                                          "",
		"karpenter.sh/unregistered:NoExecute a=b":                                               "",
	} {
		g.Expect(fill(awsv1.AMIFamilyCustom, userData)).To(Equal(want), userData)
		g.Expect(fill(awsv1.AMIFamilyAL2023, userData)).To(BeEmpty())
	}

	claim.Spec.Taints[0].Value = "$(reboot)"
	g.Expect(fill(awsv1.AMIFamilyCustom, apis.LabelsStandIn+" "+apis.TaintsStandIn)).To(Equal(labels+" "+apis.TaintsStandIn), "with a taint that is not valid")
}
