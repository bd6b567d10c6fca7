package nodetemplate

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

const recordVersion = 1

var errNoRecord = errors.New("no record")

// record lives on the NodeClaim and not on the Node, because a kubelet may write its Node's annotations:
// it could otherwise name any taint as ours and have us remove it.
type record struct {
	Version  int    `json:"version"`
	Template fields `json:"template"`
	// Revision is 0 until the first edit in place.
	Revision int64 `json:"revision,omitempty"`
	// Edited is what a Node at an earlier revision must take from Template, or lose.
	Edited keys `json:"edited,omitzero"`
}

func recordOf(claim *karpv1.NodeClaim) (record, error) {
	text, ok := claim.Annotations[apis.TemplateRecordAnnotation]
	if !ok {
		return record{}, errNoRecord
	}
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return record{}, fmt.Errorf("its annotation %s is not a valid record", apis.TemplateRecordAnnotation)
	}
	if r.Version != recordVersion {
		return record{}, fmt.Errorf("its annotation %s has version %d, and this release reads version %d", apis.TemplateRecordAnnotation, r.Version, recordVersion)
	}
	return r, nil
}

func (r record) String() string {
	// Strings and integers always encode.
	return string(lo.Must(json.Marshal(r)))
}

// aheadOf tells whether the node has yet to receive the last edit.
func (r record) aheadOf(node *corev1.Node) bool {
	return r.Revision != 0 && r.Revision != revisionOf(node)
}

// next is the record after an edit. It carries over what the node has not received,
// so a key that one edit adds and the next removes is never orphaned.
func (r record) next(to fields, node *corev1.Node) record {
	edited := changed(r.Template, to)
	if r.aheadOf(node) {
		edited = edited.union(r.Edited)
	}
	return record{Version: recordVersion, Template: to, Revision: max(r.Revision, revisionOf(node)) + 1, Edited: edited}
}

func (r record) applyTo(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Labels = copyKeys(node.Labels, r.Template.Labels, r.Edited.Labels)
	node.Annotations = copyKeys(node.Annotations, r.Template.Annotations, r.Edited.Annotations)
	node.Spec.Taints = copyTaints(node.Spec.Taints, r.Template.Taints, r.Edited.Taints)
	node.Annotations[apis.TemplateRevisionAnnotation] = strconv.FormatInt(r.Revision, 10)
	return node
}

func revisionOf(node *corev1.Node) int64 {
	if node == nil {
		return 0
	}
	revision, err := strconv.ParseInt(node.Annotations[apis.TemplateRevisionAnnotation], 10, 64)
	if err != nil || revision > maxRevision {
		return 0
	}
	return revision
}

// maxRevision keeps a number that someone wrote on a Node from overflowing ours.
const maxRevision = 1 << 53
