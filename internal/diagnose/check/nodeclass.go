package check

import (
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

// NodeClass checks an EC2NodeClass that has passed its CRD's validation. pools are the NodePools known to use it.
// probe may be nil.
func NodeClass(class *awsv1.EC2NodeClass, pools []*karpv1.NodePool, probe Probe) []Finding {
	return slices.Concat(selectorTerms(class, probe), aliasVersions(class), imageFamilies(class), kubelet(class), userData(class, pools),
		classAnnotations(class), lastApplied(class, nodeClassKind, nil))
}

// kubelet runs upstream's validation of spec.kubelet, which the CRD leaves open.
func kubelet(class *awsv1.EC2NodeClass) []Finding {
	messages := lo.Map(upstream.ValidateKubelet(class), func(err error, _ int) string { return err.Error() })
	slices.Sort(messages)
	return lo.Map(messages, func(message string, _ int) Finding {
		return Finding{
			Severity: Error, Code: Invalid, Field: "spec.kubelet",
			Problem: fmt.Sprintf("Karpenter rejects spec.kubelet: %s.", text.Truncate(message, 300)),
			Fix:     "Correct it: until then the EC2NodeClass is not Ready.",
		}
	})
}

// condition returns a condition of the class, unless it was decided for an earlier spec.
func condition(class *awsv1.EC2NodeClass, conditionType string) (metav1.Condition, bool) {
	for _, c := range class.Status.Conditions {
		if c.Type == conditionType && c.ObservedGeneration == class.Generation && c.Status != metav1.ConditionUnknown {
			return metav1.Condition(c), true
		}
	}
	return metav1.Condition{}, false
}
