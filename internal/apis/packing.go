package apis

import (
	"encoding/json"
	"fmt"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	// Cheapest is the one value of [PackingAnnotation].
	Cheapest = "Cheapest"
	// PackingRecordAnnotation, on a NodePool, holds a [PackingRecord].
	PackingRecordAnnotation = "plumbline/packing-record"

	// ReasonRepacking is the reason of a NodePool's event for each of packing's moves, and ReasonRepackingDidNotPay that
	// of the warning about one whose pods needed more nodes.
	ReasonRepacking          = "Repacking"
	ReasonRepackingDidNotPay = "RepackingDidNotPay"
)

// PacksCheapest tells whether a pool has opted in. With an unknown value it returns false, and an error for the pool's owner.
func PacksCheapest(pool *karpv1.NodePool) (bool, error) {
	value, set := pool.Annotations[PackingAnnotation]
	if set && value != Cheapest {
		return false, fmt.Errorf("annotation %s is %.64q, which has no effect: write %s, or remove it", PackingAnnotation, value, Cheapest)
	}
	return set, nil
}

const (
	packingRecordVersion = 1
	// MostUnpaidMoves is how many a record keeps.
	MostUnpaidMoves = 32
)

// A PackingRecord lists the moves that did not pay, the oldest first, so that no later controller makes them again.
type PackingRecord struct {
	Version int          `json:"version"`
	Unpaid  []UnpaidMove `json:"unpaid"`
}

// An UnpaidMove is known by a hash of its nodes' types and its pods' workloads.
type UnpaidMove struct {
	Move string    `json:"move"`
	Time time.Time `json:"time"`
}

// PackingRecordOf returns an empty record for a pool that has none, or one that cannot be read.
func PackingRecordOf(pool *karpv1.NodePool) PackingRecord {
	var record PackingRecord
	if json.Unmarshal([]byte(pool.Annotations[PackingRecordAnnotation]), &record) != nil || record.Version != packingRecordVersion {
		return PackingRecord{Version: packingRecordVersion}
	}
	return record
}

// With returns the annotation's value once a move is added.
func (r PackingRecord) With(move UnpaidMove) string {
	r.Unpaid = append(r.Unpaid[max(0, len(r.Unpaid)+1-MostUnpaidMoves):], move)
	value, _ := json.Marshal(r) // It fails only for a time beyond the year 9999.
	return string(value)
}
