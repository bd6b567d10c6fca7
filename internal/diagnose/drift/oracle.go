// Package drift says why Karpenter takes a NodeClaim to have drifted. It has no rules of its own but max-age: it runs upstream's
// drift controller and AWS cloud provider over objects in memory.
package drift

import (
	"context"
	"maps"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/awslabs/operatorpkg/status"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// The causes that the oracle can find, under the names that Karpenter gives them in a claim's Drifted condition.
const (
	PoolHash       = disruption.NodePoolDrifted
	Requirements   = disruption.RequirementsDrifted
	ClassHash      = awsprovider.NodeClassDrift
	Image          = awsprovider.AMIDrift
	SecurityGroups = awsprovider.SecurityGroupDrift
	Subnet         = awsprovider.SubnetDrift
	Reservation    = awsprovider.CapacityReservationDrift
	// MaxAge is Plumbline's own.
	MaxAge cloudprovider.DriftReason = apis.MaxAgeDrifted
)

// Finding is one cause of drift.
type Finding struct {
	Cause cloudprovider.DriftReason
	// Label is set for Requirements. It is the key on which the pool does not admit the claim.
	Label string
}

// Subject is what Karpenter compares. The oracle changes none of it.
type Subject struct {
	// Pool and Class are read as Karpenter reads them: by their hash annotations, and the class by its status.
	Pool *karpv1.NodePool
	// Class may be nil, and then only the pool is compared.
	Class   *awsv1.EC2NodeClass
	Claim   *karpv1.NodeClaim
	Machine Machine
	// Now is the time at which the claim's age counts against its pool's max-age. If it is zero, the age does not count.
	Now time.Time
}

// Oracle asks upstream's own code whether a claim has drifted.
// It is not safe for concurrent use. Its methods need upstream's settings in ctx: see instancetypes.WithDefaults.
type Oracle struct {
	subject    *Subject
	controller *disruption.Controller
}

// NewOracle returns an oracle that serves any number of questions.
func NewOracle() *Oracle {
	s := &Subject{}
	kube := snapshot.WithoutStatusWrites(subjectClient{subject: s})
	provider := awsprovider.New(subjectTypes{subject: s}, subjectInstances{subject: s}, snapshot.NoEvents{}, kube, nil, nil, nil, subjectPlacement{s}, nil, nil)
	return &Oracle{subject: s, controller: disruption.NewController(clock.RealClock{}, kube, provider)}
}

// Causes returns every cause, in Karpenter's order. Karpenter stops at the first, so each one that it finds is
// removed from a copy, and it is asked again. The claim is taken to be launched and not being deleted.
//
// An error is one that Karpenter would get too, as for a class whose status has no images. The causes that come before
// it are still returned.
func (o *Oracle) Causes(ctx context.Context, s Subject) ([]Finding, error) {
	ctx = log.IntoContext(ctx, logr.Discard())
	*o.subject = workingCopy(s)
	var findings []Finding
	for {
		cause, err := o.ask(ctx)
		if cause == "" || slices.Contains(findings, Finding{Cause: cause}) {
			if at, ages := apis.AgesOutAt(s.Pool, s.Claim); ages && !s.Now.Before(at) {
				findings = append(findings, Finding{Cause: MaxAge})
			}
			return findings, err
		}
		if cause == Requirements {
			findings = append(findings, o.unmetRequirements(ctx)...)
		} else {
			findings = append(findings, Finding{Cause: cause})
		}
		o.subject.removeCause(cause)
	}
}

func (o *Oracle) ask(ctx context.Context) (cloudprovider.DriftReason, error) {
	claim := o.subject.Claim
	claim.Status.Conditions = []status.Condition{{Type: karpv1.ConditionTypeLaunched, Status: metav1.ConditionTrue}}
	_, err := o.controller.Reconcile(ctx, claim)
	return Recorded(claim), err
}

// unmetRequirements asks about one key at a time. Several requirements on one key only mean something together.
func (o *Oracle) unmetRequirements(ctx context.Context) []Finding {
	spec := &o.subject.Pool.Spec.Template.Spec
	byKey := lo.GroupBy(spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) string {
		return lo.ValueOr(karpv1.NormalizedLabels, r.Key, r.Key)
	})
	var findings []Finding
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		spec.Requirements = byKey[key]
		// An error comes from a later check, which the caller will reach.
		if cause, _ := o.ask(ctx); cause == Requirements {
			findings = append(findings, Finding{Cause: Requirements, Label: key})
		}
	}
	return lo.CoalesceSliceOrEmpty(findings, []Finding{{Cause: Requirements}})
}

// workingCopy copies what removeCause and the controller write to.
func workingCopy(s Subject) Subject {
	pool, claim := *s.Pool, *s.Claim
	// Without consolidateAfter, the controller's other half does nothing.
	pool.Spec.Disruption = karpv1.Disruption{}
	claim.Annotations = maps.Clone(claim.Annotations)
	// For a claim over an hour old, it would also check that EC2 still has the type. No edit bears on that.
	claim.CreationTimestamp, claim.DeletionTimestamp = metav1.Now(), nil
	s.Pool, s.Claim = &pool, &claim
	if s.Class != nil {
		s.Class = new(*s.Class)
	}
	return s
}

// removeCause does nothing for a cause that it does not know, and then Causes ends with that one.
func (s *Subject) removeCause(cause cloudprovider.DriftReason) {
	switch cause {
	case PoolHash:
		delete(s.Claim.Annotations, karpv1.NodePoolHashAnnotationKey)
	case Requirements:
		s.Pool.Spec.Template.Spec.Requirements = nil
	case ClassHash:
		delete(s.Claim.Annotations, awsv1.AnnotationEC2NodeClassHash)
	case Image:
		s.Class.Status.AMIs = []awsv1.AMI{{ID: s.Claim.Status.ImageID}}
	case SecurityGroups:
		s.Machine.SecurityGroupIDs = securityGroupIDs(s.Class)
	case Subnet:
		s.Class.Status.Subnets = []awsv1.Subnet{{ID: s.Machine.SubnetID}}
	case Reservation:
		s.Class.Status.CapacityReservations = []awsv1.CapacityReservation{{ID: s.Claim.Labels[awsv1.LabelCapacityReservationID]}}
	}
}

// Recorded is the cause in the claim's Drifted condition, or "" if Karpenter has not marked it.
func Recorded(claim *karpv1.NodeClaim) cloudprovider.DriftReason {
	if condition := claim.StatusConditions(status.WithObservedOnly()).Get(karpv1.ConditionTypeDrifted); condition.IsTrue() {
		return cloudprovider.DriftReason(lo.CoalesceOrEmpty(condition.Reason, condition.Type))
	}
	return ""
}
