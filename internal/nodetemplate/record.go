package nodetemplate

import (
	"strconv"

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

// aheadOf tells whether the node has yet to receive the last edit.
func (r record) aheadOf(node *corev1.Node) bool {
	return r.Revision != 0 && r.Revision != apis.TemplateRevisionOf(node)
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

// applyTo returns the node with the edited keys and the record's revision.
func (r record) applyTo(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Labels = copyKeys(node.Labels, r.Template.Labels, r.Edited.Labels)
	node.Annotations = copyKeys(node.Annotations, r.Template.Annotations, r.Edited.Annotations)
	node.Spec.Taints = copyTaints(node.Spec.Taints, r.Template.Taints, r.Edited.Taints)
	node.Annotations[apis.TemplateRevisionAnnotation] = strconv.FormatInt(r.Revision, 10)
	return node
}
