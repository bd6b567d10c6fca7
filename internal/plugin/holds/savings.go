package holds

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// DefaultLimit is the time for a search of the whole fleet.
const DefaultLimit = 30 * time.Second

// SavingsQuestion is what a caller adds to the picture.
type SavingsQuestion struct {
	// Limit bounds the real time that is taken. Zero means DefaultLimit.
	Limit time.Duration
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
}

// SavingsReport has the savings, largest first.
type SavingsReport struct {
	Savings []Saving
	// Unsearched are the pools that the time did not suffice for, wholly or in part.
	Unsearched []string
}

// Saving is a change that lowers the bill in a rehearsal, and strands no pod.
type Saving struct {
	// Source is the first of the things that it lifts, and Message says how they hold the nodes.
	diagnose.Source
	Message string
	Fix     diagnose.Fix
	// Hourly is in dollars.
	Hourly float64
	// Nodes are the NodeClaims that go with it and not without it. Two savings that share one overlap.
	Nodes  []string
	Choice Choice
}

// Savings searches the whole fleet, the dearest nodes first. ctx is the one that came with the picture.
func Savings(ctx context.Context, picture *cluster.Picture, q SavingsQuestion) (report SavingsReport, err error) {
	s, err := New(ctx, picture, picture.Clock.Now())
	if err == nil {
		err = s.read(ctx)
	}
	if err != nil {
		return report, err
	}
	claims := lo.FilterMap(s.nodes, func(n *node, _ int) (string, bool) {
		return n.Claim.Name, n.running() && n.priced && n.offering.CapacityType != karpv1.CapacityTypeReserved
	})
	inquiries, err := s.inquire(ctx, Question{Claims: claims, Limit: cmp.Or(q.Limit, DefaultLimit), Progress: q.Progress}, true)
	if err != nil {
		return report, err
	}
	unsearched := sets.New[string]()
	for _, in := range inquiries {
		if !in.screened || in.cut {
			unsearched.Insert(in.node().Pool.Name)
		}
		for _, l := range in.leads {
			if l.works && l.trial.saving != nil {
				report.Savings = append(report.Savings, savingOf(in, l))
			}
		}
	}
	slices.SortStableFunc(report.Savings, func(a, b Saving) int { return cmp.Compare(b.Hourly, a.Hourly) })
	report.Savings, report.Unsearched = lo.UniqBy(report.Savings, func(saving Saving) string { return saving.Fix.Text }), sets.List(unsearched)
	return report, nil
}

func savingOf(in *inquiry, l *lead) Saving {
	causes := lo.Map(slices.Concat(in.blockers, l.lifts), func(each lift, _ int) nodecause.Reason { return each.cause })
	return Saving{Source: causes[0].Source, Message: nodecause.Sentences(causes), Fix: l.trial.result.Fix, Hourly: *l.trial.saving, Choice: l.choice(),
		Nodes: lo.Map(l.trial.removed, func(n *node, _ int) string { return n.Claim.Name })}
}
