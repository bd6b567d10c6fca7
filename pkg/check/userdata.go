package check

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/pelletier/go-toml/v2"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const userDataField = "spec.userData"

func userData(class *awsv1.EC2NodeClass, pools []*karpv1.NodePool) []Finding {
	data := lo.FromPtr(class.Spec.UserData)
	switch {
	case isFamily(class, awsv1.AMIFamilyCustom) && !strings.Contains(data, karpv1.UnregisteredTaintKey):
		// A note, because the AMI or a script that it fetches may add the taint.
		return []Finding{{
			Severity: Note, Code: UnregisteredTaintMissing, Field: userDataField,
			Problem: "spec.userData of this Custom class does not mention the taint karpenter.sh/unregistered. Without it, pods can land on a node before its pool's labels and taints do.",
			Fix:     "Unless the AMI already does, start the kubelet with --register-with-taints=karpenter.sh/unregistered:NoExecute.",
		}}
	case isFamily(class, awsv1.AMIFamilyBottlerocket):
		if lost := discardedTaints(data, pools); lost > 0 {
			return []Finding{{
				Severity: Error, Code: TaintsDiscarded, Field: userDataField,
				Problem: fmt.Sprintf("spec.userData sets settings.kubernetes.node-taints, which Karpenter replaces with the NodePool's taints. Taints that nodes will not get: %d.", lost),
				Fix:     "Move them to the NodePool's spec.template.spec.taints or startupTaints.",
			}}
		}
	}
	return nil
}

// isFamily avoids EC2NodeClass.AMIFamily, which exits the process on a malformed alias.
func isFamily(class *awsv1.EC2NodeClass, family string) bool {
	if class.Spec.AMIFamily != nil {
		return *class.Spec.AMIFamily == family
	}
	return slices.ContainsFunc(class.Spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm) bool {
		return strings.HasPrefix(t.Alias, strings.ToLower(family)+"@")
	})
}

// discardedTaints counts the taint keys in Bottlerocket settings that some pool does not declare itself.
func discardedTaints(data string, pools []*karpv1.NodePool) int {
	var config struct {
		Settings struct {
			Kubernetes struct {
				NodeTaints map[string]any `toml:"node-taints"`
			}
		}
	}
	if toml.Unmarshal([]byte(data), &config) != nil {
		return 0 // upstream reports this on the class
	}
	return lo.CountBy(lo.Keys(config.Settings.Kubernetes.NodeTaints), func(key string) bool {
		declared := len(pools) > 0 && lo.EveryBy(pools, func(pool *karpv1.NodePool) bool {
			spec := pool.Spec.Template.Spec
			return slices.ContainsFunc(slices.Concat(spec.Taints, spec.StartupTaints), func(t corev1.Taint) bool { return t.Key == key })
		})
		return !declared && key != karpv1.UnregisteredTaintKey
	})
}
