package whypod

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// assumptions are what the simulation could not know, of the things that could change these answers.
func (v *investigation) assumptions(ctx context.Context, groups []Group) (unknowns []string) {
	if v.explainer == nil {
		return nil
	}
	// An answer that no type, price or setting can change rests only on the objects.
	restsOn := func(causes ...podcause.Cause) bool {
		return slices.ContainsFunc(groups, func(g Group) bool {
			e := g.Explanation
			return e.Expected == podcause.ExpectedNewNode || e.Cause == podcause.CauseUnknown || e.Cause == podcause.CauseContention || slices.Contains(causes, e.Cause)
		})
	}
	onEC2 := restsOn(podcause.CauseCapacity, podcause.CauseNoOffering)
	onTypes := restsOn(podcause.CauseNoOffering, podcause.CauseNodePoolRequirements) || slices.ContainsFunc(groups, lacksAType)
	onSettings := restsOn(podcause.CauseResources, podcause.CauseNodePoolRequirements, podcause.CauseTopology)
	for _, unknown := range v.Unknowns() {
		relevant := onTypes
		if unknown == v.Controller.Assumed() {
			relevant = onSettings
		} else if strings.Contains(unknown, "prices") {
			relevant = onEC2 || slices.ContainsFunc(groups, lacksAPrice)
		}
		if relevant {
			unknowns = append(unknowns, unknown)
		}
	}
	if restsOn() {
		unknowns = append(unknowns, "EC2's quotas and free addresses, and its capacity for what Karpenter has yet to ask for")
	}
	if onTypes && !v.facts.Recording.Exact {
		unknowns = append(unknowns, "instance types that are not in the embedded catalogue of us-east-1; see --instance-types")
	}
	if zones := v.assumedZones(ctx); onEC2 && len(zones) > 0 {
		unknowns = append(unknowns, fmt.Sprintf("which types EC2 offers in %s; all were assumed", strings.Join(zones, ", ")))
	}
	return unknowns
}

func lacksAPrice(g Group) bool {
	return slices.ContainsFunc(g.Explanation.Fixes, func(fix diagnose.Fix) bool { return fix.Rehearsed != nil && fix.Rehearsed.Hourly == nil })
}

// lacksAType tells whether a type that is not known here might settle the conflict.
func lacksAType(g Group) bool {
	e := g.Explanation
	return e.Cause == podcause.CauseResources || e.Cause == podcause.CauseSelector && strings.Contains(e.Summary, "instance type")
}

func (v *investigation) assumedZones(ctx context.Context) []string {
	provider, list := lo.Must(v.Types(ctx)), lo.T2(v.Prices()).A
	var assumed []string
	for _, class := range lo.Must(v.Fleet(ctx)).Classes {
		assumed = append(assumed, lo.FilterMap(class.Status.Subnets, func(subnet awsv1.Subnet, _ int) (string, bool) {
			return subnet.Zone, !provider.Recorded(subnet.ZoneID) && !list.Covers(subnet.Zone)
		})...)
	}
	return slices.Compact(slices.Sorted(slices.Values(assumed)))
}
