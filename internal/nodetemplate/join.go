package nodetemplate

import (
	"regexp"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// optOut finds the label being set, as a kubelet flag or in Bottlerocket's TOML, outside a comment.
var optOut = regexp.MustCompile(`(?m)^[^#\n]*` + regexp.QuoteMeta(karpv1.NodeDoNotSyncTaintsLabelKey) + `["']?\s*=\s*["']?true`)

// Join completes Karpenter's registration of a node. It is given the Node as it joined and as Karpenter is about to store it.
// It returns the Node to store, and the pool's labels and taints that the node came without and now has.
func Join(claim *karpv1.NodeClaim, class *awsv1.EC2NodeClass, joined, registered *corev1.Node) (*corev1.Node, []Difference) {
	want := declared(claim)
	// It is no news that a node lacks the labels that a kubelet is not given, or may not set.
	want.Labels = amifamily.RejectForbiddenLabels(lo.OmitBy(want.Labels, func(key, _ string) bool { return wellKnown(key) }))

	registered = withoutDroppedTaints(claim, joined, registered)
	missing := lo.Reject(compare(fields{Taints: want.Taints}, registered), func(d Difference, _ int) bool {
		return ownerSyncsTaints(class, joined) || d.Evicts() && !closedToPods(joined)
	})
	completed := Restore(registered, missing)

	remaining := lo.Map(compare(want, completed), func(d Difference, _ int) string { return d.Declared() })
	return completed, lo.Reject(compare(want, joined), func(d Difference, _ int) bool { return lo.Contains(remaining, d.Declared()) })
}

// withoutDroppedTaints is for a claim that was edited in place, and then restored from a backup and launched again.
// Its node gets the taints of its spec, those that edits have dropped included. Where the node has been open to pods,
// a taint that it came with is left for [CatchUp], whose caller judges the harm.
func withoutDroppedTaints(claim *karpv1.NodeClaim, joined, registered *corev1.Node) *corev1.Node {
	current, err := recordOf(claim)
	if err != nil || current.Revision == 0 {
		return registered
	}
	registered = registered.DeepCopy()
	registered.Spec.Taints = lo.Reject(registered.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		name := taintName(taint)
		dropped := indexOfTaint(claim.Spec.Taints, name) >= 0 && indexOfTaint(current.Template.Taints, name) < 0
		return dropped && (closedToPods(joined) || indexOfTaint(joined.Spec.Taints, name) < 0)
	})
	return registered
}

// Rejoin is for a running node that Karpenter registers again, as it does when a claim is restored with an early status.
// That copies the claim's labels and the taints of its spec to the Node. If the Node has been edited in place, these
// may be out of date and could evict pods, so Rejoin returns the Node to store without them.
func Rejoin(running, registered *corev1.Node) *corev1.Node {
	if apis.TemplateRevisionOf(running) == 0 {
		return registered
	}
	registered = registered.DeepCopy()
	registered.Spec.Taints = lo.Filter(registered.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		return indexOfTaint(running.Spec.Taints, taintName(taint)) >= 0
	})
	custom := lo.Reject(ChangedLabels(running, registered), func(key string, _ int) bool { return wellKnown(key) })
	registered.Labels = copyKeys(registered.Labels, running.Labels, custom)
	return registered
}

// closedToPods tells whether the node still has the taint that keeps pods off it until it is registered.
func closedToPods(node *corev1.Node) bool {
	return indexOfTaint(node.Spec.Taints, taintName(karpv1.UnregisteredNoExecuteTaint)) >= 0
}

// ownerSyncsTaints tells the user's own karpenter.sh/do-not-sync-taints from the one that comes with Karpenter's list of
// labels. Every family but Custom gets that list, and so does Custom user data with both stand-ins.
func ownerSyncsTaints(class *awsv1.EC2NodeClass, node *corev1.Node) bool {
	userData := lo.FromPtr(class.Spec.UserData)
	given := class.AMIFamily() != awsv1.AMIFamilyCustom || strings.Contains(userData, apis.LabelsStandIn) && strings.Contains(userData, apis.TaintsStandIn)
	return node.Labels[karpv1.NodeDoNotSyncTaintsLabelKey] == "true" && (!given || optOut.MatchString(userData))
}
