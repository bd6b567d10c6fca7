package apis

import (
	"encoding/json"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	// ClassRecordAnnotation, on a NodeClaim, holds a [ClassRecord].
	ClassRecordAnnotation = "plumbline/class-record"
	// ClassRecordVersion is the only version so far.
	ClassRecordVersion = 1
	// WithheldHash is what a snapshot has for a claim's hash of its class, if that may have had other user data.
	WithheldHash = "withheld"
)

// ClassRecord is what a claim's EC2NodeClass was at its launch, in just enough detail to tell which fields have changed.
type ClassRecord struct {
	Version int `json:"version"`
	// Hash is Karpenter's hash of the class. The record holds only while the claim has the same.
	Hash string `json:"hash"`
	// Fields has a short digest for each field of the spec that is set and that Karpenter hashes, by its name in JSON.
	Fields map[string]string `json:"fields"`
}

// ClassRecordOf returns false if the claim has no record that this release can read.
func ClassRecordOf(claim *karpv1.NodeClaim) (ClassRecord, bool) {
	var record ClassRecord
	err := json.Unmarshal([]byte(claim.Annotations[ClassRecordAnnotation]), &record)
	return record, err == nil && record.Version == ClassRecordVersion
}

// String is the annotation's value.
func (r ClassRecord) String() string {
	// Strings and integers always encode.
	return string(lo.Must(json.Marshal(r)))
}
