package nodetemplate

import (
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// A stand-in counts only as a whole entry, and not as a part of a longer key or value.
var labelsStandIn, taintsStandIn = wholeEntry(apis.LabelsStandIn), wholeEntry(apis.TaintsStandIn)

func wholeEntry(text string) *regexp.Regexp {
	return regexp.MustCompile(`(^|[^\w./-]|:-)` + regexp.QuoteMeta(text) + `($|[^\w.-])`)
}

// FillStandIns returns a Custom class's user data with its stand-ins replaced by the labels and taints that Karpenter
// gives the kubelet in its other families, or "" if it has none. labelList is what the labels' stand-in became.
func FillStandIns(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, capacityType string) (userData, labelList string) {
	userData = lo.FromPtr(class.Spec.UserData)
	if class.AMIFamily() != awsv1.AMIFamilyCustom {
		return "", ""
	}
	taints := slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints)
	if indexOfTaint(taints, taintName(karpv1.UnregisteredNoExecuteTaint)) < 0 {
		taints = append(taints, karpv1.UnregisteredNoExecuteTaint)
	}
	// The list goes into a script unquoted. Labels need no such check, as the API server has made it.
	fillsTaints := taintsStandIn.MatchString(userData) && lo.EveryBy(taints, validTaint)
	if fillsTaints {
		list := strings.Join(lo.Map(taints, func(t corev1.Taint, _ int) string { return t.ToString() }), ",")
		userData = taintsStandIn.ReplaceAllString(userData, "${1}"+list+"${2}")
	}
	if labelsStandIn.MatchString(userData) {
		all := lo.Assign(claim.Labels, map[string]string{karpv1.CapacityTypeLabelKey: capacityType})
		// This keeps registration from bringing back a startup taint that its owner has already removed.
		if fillsTaints {
			all[karpv1.NodeDoNotSyncTaintsLabelKey] = "true"
		}
		labelList = labels.Set(amifamily.RejectForbiddenLabels(all)).String()
		userData = labelsStandIn.ReplaceAllString(userData, "${1}"+labelList+"${2}")
	}
	return lo.Ternary(fillsTaints || labelList != "", userData, ""), labelList
}
