package apis

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	// RolloutRecordAnnotation, on a NodePool, holds what a roll must remember. Removing it starts the roll afresh.
	RolloutRecordAnnotation = "plumbline/rollout-record"
	// ReasonRolloutZonePassed is the event of a roll that leaves a zone before its last node.
	ReasonRolloutZonePassed = "RolloutZonePassed"
	// MaxAgeDrifted is the reason in the Drifted condition of a claim that is older than its pool's max-age.
	MaxAgeDrifted = "MaxAgeDrifted"
	// LeastMaxAge refuses an age at which a node would drift before it could serve.
	LeastMaxAge = time.Minute
	// UntaintCommand takes [DriftedTaint] off every node. It complains of those that do not have it, and goes on.
	UntaintCommand = "kubectl taint nodes -l karpenter.sh/nodepool plumbline/drifted-"
)

// DriftedTaint is on a pool's drifted Nodes while its roll moves.
var DriftedTaint = corev1.Taint{Key: "plumbline/drifted", Effect: corev1.TaintEffectPreferNoSchedule}

// IsDriftedTaint tells whether a taint is [DriftedTaint].
func IsDriftedTaint(taint corev1.Taint) bool { return taint.MatchTaint(&DriftedTaint) }

// HasDriftedTaint tells whether a Node has [DriftedTaint].
func HasDriftedTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, IsDriftedTaint)
}

// PoolRecords are the annotations that the controller writes on a NodePool.
var PoolRecords = []string{RolloutRecordAnnotation, PackingRecordAnnotation}

// AnnotationsEdited passes an update that changes an annotation, but for the records. A roll rewrites its own every few seconds.
var AnnotationsEdited = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return !maps.Equal(lo.OmitByKeys(e.ObjectOld.GetAnnotations(), PoolRecords), lo.OmitByKeys(e.ObjectNew.GetAnnotations(), PoolRecords))
}}

// RolloutMode is how a pool's drifted nodes are replaced. It is "" for Karpenter's own way.
type RolloutMode string

const (
	// Careful replaces one node first, moves each pod once, and halts when the new nodes do not work.
	Careful RolloutMode = "Careful"
	// ByZone is Careful, one zone at a time.
	ByZone RolloutMode = "ByZone"
)

// RolloutModeOf returns the pool's mode. With an unknown value it returns "", and an error for the pool's owner.
func RolloutModeOf(pool *karpv1.NodePool) (RolloutMode, error) {
	value, set := pool.Annotations[RolloutAnnotation]
	if mode := RolloutMode(value); !set || mode == Careful || mode == ByZone {
		return mode, nil
	}
	return "", fmt.Errorf("annotation %s is %.64q, which has no effect: write %s or %s, or remove it", RolloutAnnotation, value, Careful, ByZone)
}

// MaxAgeOf returns 0 for a pool that sets none. With a bad value it does so too, with an error for the pool's owner.
func MaxAgeOf(pool *karpv1.NodePool) (time.Duration, error) {
	value, set := pool.Annotations[MaxAgeAnnotation]
	if !set {
		return 0, nil
	}
	age, err := time.ParseDuration(value)
	if err != nil || age <= 0 {
		return 0, fmt.Errorf("annotation %s is %.64q, which has no effect: write a time in hours or minutes, such as 720h", MaxAgeAnnotation, value)
	}
	if age < LeastMaxAge {
		return 0, fmt.Errorf("annotation %s is %.64q, which has no effect, as nodes would drift while they start: write a longer time, such as 720h", MaxAgeAnnotation, value)
	}
	return age, nil
}

// AgesOutAt returns when a claim reaches its pool's max-age. It returns false if the pool has none.
func AgesOutAt(pool *karpv1.NodePool, claim *karpv1.NodeClaim) (time.Time, bool) {
	age, _ := MaxAgeOf(pool)
	return claim.CreationTimestamp.Add(age), age > 0 && !claim.CreationTimestamp.IsZero()
}
