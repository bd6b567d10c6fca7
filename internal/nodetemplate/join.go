package nodetemplate

import (
	"regexp"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// optOut finds the label being set, as a kubelet flag or in Bottlerocket's TOML, outside a comment.
var optOut = regexp.MustCompile(`(?m)^[^#\n]*` + regexp.QuoteMeta(karpv1.NodeDoNotSyncTaintsLabelKey) + `["']?\s*=\s*["']?true`)

// Join completes Karpenter's registration of a node. It is given the Node as it joined and as Karpenter is about to store it.
// It returns the Node to store, and the pool's labels and taints that the node came without and now has.
func Join(claim *karpv1.NodeClaim, class *awsv1.EC2NodeClass, joined, registered *corev1.Node) (*corev1.Node, []Difference) {
	want := declared(claim)
	// It is no news that a node lacks the labels that a kubelet is not given, or may not set.
	want.Labels = amifamily.RejectForbiddenLabels(lo.OmitBy(want.Labels, func(key, _ string) bool { return wellKnown(key) }))

	missing := lo.Reject(compare(fields{Taints: want.Taints}, registered), func(d Difference, _ int) bool {
		return ownerSyncsTaints(class, joined) || d.Evicts() && !closedToPods(joined)
	})
	completed := Restore(registered, missing)

	remaining := lo.Map(compare(want, completed), func(d Difference, _ int) string { return d.Declared() })
	return completed, lo.Reject(compare(want, joined), func(d Difference, _ int) bool { return lo.Contains(remaining, d.Declared()) })
}

// closedToPods tells whether the node still has the taint that keeps pods off it until it is registered.
func closedToPods(node *corev1.Node) bool {
	return indexOfTaint(node.Spec.Taints, taintName(karpv1.UnregisteredNoExecuteTaint)) >= 0
}

// ownerSyncsTaints tells the user's own karpenter.sh/do-not-sync-taints from the one that Karpenter sets for every family but Custom.
func ownerSyncsTaints(class *awsv1.EC2NodeClass, node *corev1.Node) bool {
	return node.Labels[karpv1.NodeDoNotSyncTaintsLabelKey] == "true" &&
		(class.AMIFamily() == awsv1.AMIFamilyCustom || optOut.MatchString(lo.FromPtr(class.Spec.UserData)))
}
