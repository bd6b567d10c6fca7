package apis

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// TemplateRecordVersion is the only version of a [TemplateRecord] so far.
const TemplateRecordVersion = 1

// ErrNoTemplateRecord means that a claim has no [TemplateRecordAnnotation].
var ErrNoTemplateRecord = errors.New("no record")

// TemplateRecord is the JSON in a [TemplateRecordAnnotation]. It lives on the NodeClaim and not on the Node, because
// a kubelet may write its Node's annotations: it could otherwise name any taint as ours and have us remove it.
type TemplateRecord struct {
	Version int `json:"version"`
	// Template is what the claim has taken from its pool.
	Template TemplateFields `json:"template"`
	// Revision counts the edits in place.
	Revision int64 `json:"revision,omitempty"`
	// Edited is what a Node at an earlier revision must take from Template, or lose.
	Edited TemplateKeys `json:"edited,omitzero"`
}

// TemplateFields are the parts of a pool's template that can change on a running node.
type TemplateFields struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Taints      []corev1.Taint    `json:"taints,omitempty"`
}

// TemplateKeys names entries of [TemplateFields], in sorted order. A taint's name is "key:Effect", as a node may have
// one key with several effects.
type TemplateKeys struct {
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Taints      []string `json:"taints,omitempty"`
}

// TemplateRecordOf reads a claim's record. The text of an error reads on from the claim: "its annotation ...".
func TemplateRecordOf(claim *karpv1.NodeClaim) (TemplateRecord, error) {
	value, ok := claim.Annotations[TemplateRecordAnnotation]
	if !ok {
		return TemplateRecord{}, ErrNoTemplateRecord
	}
	var record TemplateRecord
	if err := json.Unmarshal([]byte(value), &record); err != nil {
		return TemplateRecord{}, fmt.Errorf("its annotation %s is not a valid record", TemplateRecordAnnotation)
	}
	if record.Version != TemplateRecordVersion {
		return TemplateRecord{}, fmt.Errorf("its annotation %s has version %d, and this release reads version %d",
			TemplateRecordAnnotation, record.Version, TemplateRecordVersion)
	}
	return record, nil
}

// String is the annotation's value.
func (r TemplateRecord) String() string {
	// Strings and integers always encode.
	return string(lo.Must(json.Marshal(r)))
}

// maxTemplateRevision keeps a number that someone wrote on a Node from overflowing ours.
const maxTemplateRevision = 1 << 53

// TemplateRevisionOf reads a Node's [TemplateRevisionAnnotation]. It is 0 for no node, no annotation or a bad one.
func TemplateRevisionOf(node *corev1.Node) int64 {
	if node == nil {
		return 0
	}
	revision, err := strconv.ParseInt(node.Annotations[TemplateRevisionAnnotation], 10, 64)
	if err != nil || revision > maxTemplateRevision {
		return 0
	}
	return revision
}
