package nodetemplate

import (
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// record is a claim's stored record, with the steps of an edit as its methods.
type record apis.TemplateRecord

func recordOf(claim *karpv1.NodeClaim) (record, error) {
	stored, err := apis.TemplateRecordOf(claim)
	return record(stored), err
}

// aheadOf tells whether the node has yet to receive the last edit. A record can also be behind its node,
// if the claim was restored from a backup.
func (r record) aheadOf(node *corev1.Node) bool {
	return r.Revision != 0 && r.Revision > apis.TemplateRevisionOf(node)
}

// next is the record after an edit. It carries over what the node has not received,
// so a key that one edit adds and the next removes is never orphaned.
func (r record) next(to fields, node *corev1.Node) record {
	edited := changed(r.Template, to)
	if r.aheadOf(node) {
		edited = union(edited, r.Edited)
	}
	return record{Version: apis.TemplateRecordVersion, Template: to, Revision: max(r.Revision, apis.TemplateRevisionOf(node)) + 1, Edited: edited}
}

// owed names the keys that the node must take from the record, or lose. A node that has had no edit may have booted
// after several, from a claim that was restored. It then has the taints of the claim's spec, which is immutable.
func (r record) owed(claim *karpv1.NodeClaim, node *corev1.Node) keys {
	if apis.TemplateRevisionOf(node) > 0 {
		return r.Edited
	}
	return union(r.Edited, keys{Taints: r.outdatedTaints(claim)})
}

// outdatedTaints names the taints of the claim's spec that edits have since dropped or changed.
func (r record) outdatedTaints(claim *karpv1.NodeClaim) []string {
	atLaunch := taintValues(claim.Spec.Taints)
	return lo.Filter(changedKeys(atLaunch, taintValues(r.Template.Taints)), func(name string, _ int) bool { return lo.HasKey(atLaunch, name) })
}

// applyTo returns the claim's node with the keys that it is owed, and the record's revision.
func (r record) applyTo(claim *karpv1.NodeClaim, node *corev1.Node) *corev1.Node {
	owed := r.owed(claim, node)
	node = node.DeepCopy()
	node.Labels = copyKeys(node.Labels, r.Template.Labels, owed.Labels)
	node.Annotations = copyKeys(node.Annotations, r.Template.Annotations, owed.Annotations)
	node.Spec.Taints = copyTaints(node.Spec.Taints, r.Template.Taints, owed.Taints)
	node.Annotations[apis.TemplateRevisionAnnotation] = strconv.FormatInt(r.Revision, 10)
	return node
}
