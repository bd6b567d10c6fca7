package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const kindObstacle kind = "obstacle"

var obstacleRule = rule{
	kind: kindObstacle, side: sideRefused, step: stepOfferings, cost: costOfWaiting, constraints: (*problem).obstacleConstraints,
	external: true, specify: (*problem).specifyObstacles, prevails: true,
	cause: func(_ *problem, f *finding, blamed bool) (Cause, Waiting) {
		if !blamed {
			return "", ""
		}
		m := f.culprit.obstacle.meaning()
		return m.cause, m.waiting
	},
}

// Obstacle is why one instance type cannot be launched in one zone with one capacity type.
type Obstacle struct {
	Kind ObstacleKind
	// Code is EC2's error code for ObstacleRefused, if it is known.
	Code string
}

// ObstacleKind is a kind of Obstacle.
type ObstacleKind string

// The obstacles that only a caller can know of.
const (
	// ObstacleIncompatible is a type that lacks a feature that the EC2NodeClass asks for.
	ObstacleIncompatible ObstacleKind = "Incompatible"
	// ObstacleNoPrice is an offering that Karpenter has no price for.
	ObstacleNoPrice ObstacleKind = "NoPrice"
	// ObstacleZonalShift is a zone that the cluster has been shifted away from.
	ObstacleZonalShift ObstacleKind = "ZonalShift"
	// ObstacleZoneClosed is a zone in which Karpenter launches nothing, for a reason that the caller cannot see.
	ObstacleZoneClosed ObstacleKind = "ZoneClosed"
	// ObstacleRefused is an offering that EC2 recently refused or took back.
	ObstacleRefused ObstacleKind = "Refused"

	obstacleNotOffered      ObstacleKind = "NotOffered"
	obstacleReservationFull ObstacleKind = "ReservationFull"
)

// byPermanence puts what will pass last, where the search looks first for something to blame.
func byPermanence(a, b Obstacle) int {
	order := []ObstacleKind{obstacleNotOffered, ObstacleIncompatible, ObstacleNoPrice, obstacleReservationFull, ObstacleZonalShift, ObstacleZoneClosed, ObstacleRefused}
	return cmp.Or(slices.Index(order, a.Kind)-slices.Index(order, b.Kind), cmp.Compare(a.Code, b.Code))
}

// A meaning is what an obstacle means to an operator. In its statement, %s stands for the offerings.
type meaning struct {
	cause     Cause
	waiting   Waiting
	statement string
	// fix is empty if nothing can be done to the obstacle itself.
	fix string
}

func (m meaning) advice() string {
	return cmp.Or(m.fix, "Wait for capacity, or allow more instance types, zones or capacity types.")
}

var (
	byKind = map[ObstacleKind]meaning{
		obstacleNotOffered:      {CauseNoOffering, WaitingWillNotHelp, "EC2 does not offer %s", "Allow a type and a zone that EC2 offers together."},
		ObstacleIncompatible:    {CauseNoOffering, WaitingWillNotHelp, "the EC2NodeClass's AMI family, network, CPU or placement settings rule out %s", "Allow a type that supports those settings, or drop them."},
		ObstacleNoPrice:         {CauseNoOffering, WaitingWillNotHelp, "Karpenter knows no price for %s, and launches nothing without one", "Check that Karpenter can fetch prices, or set one with a NodeOverlay."},
		obstacleReservationFull: {CauseCapacity, WaitingHelpsIfFreed, "the capacity reservation for %s is full", "Enlarge the reservation."},
		ObstacleZonalShift:      {CauseCapacity, WaitingMayHelp, "a zonal shift stops launches of %s", "End the zonal shift once the zone has recovered."},
		ObstacleZoneClosed: {CauseCapacity, WaitingMayHelp, "Karpenter has stopped every launch in the zone, as it does for a zonal shift or a full subnet, which rules out %s",
			"See whether the cluster has a zonal shift, and whether the zone's subnets have free addresses."},
		ObstacleRefused: {CauseCapacity, WaitingMayHelp, "EC2 recently refused or took back %s", ""},
	}
	byCode = map[string]meaning{
		"InsufficientInstanceCapacity":      {CauseCapacity, WaitingMayHelp, "EC2 has no capacity for %s", ""},
		"UnfulfillableCapacity":             {CauseCapacity, WaitingMayHelp, "EC2 has no capacity for %s", ""},
		"Unsupported":                       {CauseNoOffering, WaitingWillNotHelp, "EC2 does not support this configuration of %s", "Allow a type and a zone that support it."},
		"VcpuLimitExceeded":                 {CauseQuota, WaitingHelpsIfFreed, "the account's vCPU quota has no room for %s", "Raise the On-Demand vCPU quota of that family in Service Quotas."},
		"MaxSpotInstanceCountExceeded":      {CauseQuota, WaitingHelpsIfFreed, "the account's Spot quota has no room for %s", "Raise the Spot vCPU quota of that family in Service Quotas."},
		"MaxFleetCountExceeded":             {CauseQuota, WaitingHelpsIfFreed, "the account's fleet quota has no room for %s", "Ask AWS to raise the EC2 Fleet quota."},
		"InsufficientFreeAddressesInSubnet": {CauseSubnetFull, WaitingHelpsIfFreed, "there are no free addresses for %s", "Add a subnet in that zone to the EC2NodeClass, or free addresses."},
		"AuthFailure.ServiceLinkedRoleCreationNotPermitted": {
			CauseLaunchFailed, WaitingWillNotHelp, "the account lacks the Spot service-linked role needed for %s", "Create the role AWSServiceRoleForEC2Spot."},
	}
)

func (o Obstacle) meaning() meaning {
	return lo.ValueOr(byCode, o.Code, lo.ValueOr(byKind, o.Kind, byKind[ObstacleRefused]))
}

func (p *problem) obstacleConstraints(context.Context) constraints {
	return lo.Map(slices.SortedFunc(slices.Values(p.catalog.obstacles.UnsortedList()), byPermanence), func(o Obstacle, _ int) *constraint {
		c := &constraint{
			object:   diagnose.Object{Kind: "EC2", Name: cmp.Or(o.Code, string(o.Kind))},
			fact:     obstacleFact{obstacle: o},
			obstacle: o,
			impose:   func(t *trial) { t.obstacles = append(t.obstacles, o) },
		}
		if c.permanent() {
			c.ownCost = costOfChange - 1
		}
		return c
	})
}

func (p *problem) specifyObstacles(ctx context.Context, f *finding) {
	for _, c := range f.remaining.only(kindObstacle) {
		c.fact = p.blockedOfferings(c.obstacle, f.unblocked)
	}
	for _, c := range f.conflict.only(kindObstacle) {
		if s := p.without(ctx, f, c); s != nil {
			c.fact = p.blockedOfferings(c.obstacle, s)
			c.remedies = func(*solution) []remedy { return []remedy{c.obstacle.meaning().remedy()} }
		}
	}
}

// remedy comes before any way round the obstacle only if that is a fault in the account, which would hit other pods too.
func (m meaning) remedy() remedy {
	r := remedy{text: m.advice(), unrehearsable: turnsOnAWS, likely: m.cause != CauseCapacity && m.cause != CauseNoOffering}
	if m.fix == "" || m.cause == CauseNoOffering {
		r.givesUp = lastResort
	}
	return r
}

// despiteShortage weighs a constraint's remedies for when EC2 refuses launches. The types that are left have only not
// been tried yet. So to raise a limit for larger ones is no fix, and another capacity type is surer than another type.
func (f *finding) despiteShortage(c *constraint, remedies []remedy) []remedy {
	switch {
	case f.culprit.obstacle.Kind != ObstacleRefused || f.culprit.permanent() || c == f.culprit:
		return remedies
	case c.rule.kind == kindLimit:
		return nil
	case c.requirement != nil && c.requirement.Key == karpv1.CapacityTypeLabelKey:
		return remedies
	}
	return lo.Map(remedies, func(r remedy, _ int) remedy {
		r.givesUp = r.harm() + untried
		return r
	})
}

// refusedSoFar is for a pod that the instance types have a node for, while EC2 refuses each launch.
func (q *inquiry) refusedSoFar(target *pool) Explanation {
	obstacle := Obstacle{ObstacleRefused, q.observed.LaunchError}
	m, statement := obstacle.meaning(), obstacle.statement("the nodes that Karpenter has tried so far")
	e := Explanation{Cause: m.cause, NodePool: target.Name, Summary: statement + ". Other types or zones are still to be tried.", Waiting: WaitingMayHelp,
		Conflict: []Constraint{{Object: diagnose.Object{Kind: "EC2", Name: q.observed.LaunchError}, Statement: statement}}}
	candidates := []Candidate{m.remedy().candidate()}
	i := slices.IndexFunc(target.Spec.Template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Key == karpv1.CapacityTypeLabelKey && r.Operator == corev1.NodeSelectorOpIn && !slices.Contains(r.Values, karpv1.CapacityTypeOnDemand)
	})
	if i >= 0 && m.cause != CauseSubnetFull && slices.ContainsFunc(podspec.Alternatives(q.pod), func(wants scheduling.Requirements) bool {
		return wants.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeOnDemand)
	}) {
		wider := edited(target.NodePool, func(np *karpv1.NodePool) {
			r := &np.Spec.Template.Spec.Requirements[i]
			r.Values = append(r.Values, karpv1.CapacityTypeOnDemand)
		})
		candidates = append(candidates, Candidate{Text: fmt.Sprintf("Add on-demand to the pool's requirements[%d].", i), GivesUp: widens, WithoutSpot: true,
			Patches: []diagnose.Patch{q.patch(target.object(), target.NodePool, wider)}})
	}
	return e.offering(candidates...)
}

// CodeIn returns the error code of EC2's in a message of Karpenter's, or "" if it has none that is known here.
func CodeIn(message string) string {
	return lo.FindOrElse(strings.FieldsFunc(message, func(c rune) bool { return strings.ContainsRune(" :,;", c) }), "",
		func(word string) bool { return lo.HasKey(byCode, word) })
}

// blockedOfferings finds those offerings of a solution that an obstacle stands in the way of.
func (p *problem) blockedOfferings(obstacle Obstacle, s *solution) obstacleFact {
	var names, zones, capacityTypes []string
	for _, m := range s.machines {
		for o, reason := range m.blocked {
			if reason == obstacle && s.labels.IsCompatible(o.Requirements, scheduling.AllowUndefinedWellKnownLabels) {
				names, zones, capacityTypes = append(names, m.Name), append(zones, o.Zone()), append(capacityTypes, o.CapacityType())
			}
		}
	}
	subnets := lo.FilterMap(p.pool.class.Status.Subnets, func(s awsv1.Subnet, _ int) (string, bool) { return s.ID, slices.Contains(zones, s.Zone) })
	return obstacleFact{obstacle, sorted(names), sorted(zones), sorted(capacityTypes), sorted(subnets)}
}

type obstacleFact struct {
	obstacle Obstacle
	// These describe the offerings that it blocks, once the suitable ones are known.
	types, zones, capacityTypes, subnets []string
}

func (f obstacleFact) statement(z zoneMap) string { return f.obstacle.statement(f.offerings(z)) }

func (f obstacleFact) offerings(z zoneMap) string {
	if len(f.types) == 0 {
		return suitableTypes
	}
	where := text.Series(f.zones, 3, "or")
	if len(f.zones) == 1 {
		where = z.values(corev1.LabelTopologyZone, f.zones, "or")
	}
	if f.obstacle.meaning().cause == CauseSubnetFull {
		return fmt.Sprintf("a node in %s, in %s", text.Series(f.subnets, 3, "or"), where)
	}
	types := text.Series(f.types, 3, "or")
	if len(f.types) > 3 {
		types = fmt.Sprintf("nodes of %d suitable types", len(f.types))
	}
	return fmt.Sprintf("%s %s in %s", text.Series(f.capacityTypes, 3, "or"), types, where)
}

func (o Obstacle) statement(offerings string) string {
	statement := fmt.Sprintf(o.meaning().statement, offerings)
	if o.Code != "" {
		statement += " (" + o.Code + ")"
	}
	return statement
}

// permanent reports whether the constraint is an obstacle that will not pass.
func (c *constraint) permanent() bool {
	return c.obstacle != Obstacle{} && c.obstacle.meaning().waiting == WaitingWillNotHelp
}
