package holds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Question names the nodes to search for, by their NodeClaims.
type Question struct {
	Claims []string
	// Refused are those of them for which EC2 keeps refusing the cheaper replacement.
	Refused []string
	// Limit bounds the real time that is taken. The nodes that should go come first, and then the dearest.
	Limit time.Duration
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
}

// Result is what holds one node.
type Result struct {
	// Findings are in the order in which to read them.
	Findings []Finding
	// Screened is set if every lift was tried, and Rehearsed if every fix that could come first was too.
	Screened, Rehearsed bool
	// Blocked says that the node would go, but for annotations, budgets and policies.
	Blocked bool
	// GoesAnyway is set if it stays at the next step, and goes with no fix once other nodes have moved.
	GoesAnyway bool
	// Waste is the node's part of what its first fix saves, in dollars an hour. It is nil if that is not known.
	Waste *float64
}

// Finding is a smallest set of causes without which a node goes or shrinks.
type Finding struct {
	// Causes leaves out the node's blockers, which are part of every finding.
	Causes []nodecause.Reason
	// Fix lifts them all. It is nil if nobody could or should do that, or if a rehearsal did not bear it out.
	Fix    *diagnose.Fix
	Choice Choice
	// Intended is set if a cause is what the workload is for, such as its selector for a team's pool.
	Intended bool
}

// An inquiry is the search for one group of like nodes.
type inquiry struct {
	// asked are those that the question names, and the first stands for all. like has the whole group.
	asked, like []*node
	refused     bool

	blockers []lift
	leads    []*lead
	// unmerged is set if the node and another would cost less as one.
	unmerged *nodecause.Reason
	// screened and blocked are as in a Result. cut is set if a rehearsal was left out or cut short.
	screened, blocked, cut, goesAnyway bool
}

func (q *inquiry) node() *node { return q.asked[0] }

// Explain returns a result for each claim that the search can see, even if the time ran out before it.
func (s *Search) Explain(ctx context.Context, q Question) (map[string]Result, error) {
	inquiries, err := s.inquire(ctx, q, false)
	if err != nil {
		return nil, err
	}
	for _, in := range inquiries {
		in.spareThePreference()
		in.preferFewerNodes()
	}
	results, waste := map[string]Result{}, wasteOf(inquiries)
	for _, in := range inquiries {
		findings := in.findings()
		for _, n := range in.asked {
			results[n.Claim.Name] = Result{Findings: findings, Screened: in.screened, Rehearsed: !in.cut || in.firstFix() != nil,
				Blocked: in.blocked, GoesAnyway: in.goesAnyway, Waste: waste[n]}
		}
	}
	return results, nil
}

// inquire screens every group before it rehearses any, since that names the causes for a small part of the time.
func (s *Search) inquire(ctx context.Context, q Question, thorough bool) ([]*inquiry, error) {
	began := time.Now()
	if q.Progress == nil {
		q.Progress = func(string) {}
	}
	if err := s.read(ctx); err != nil {
		return nil, err
	}
	inquiries := s.groups(q)
	if err := s.noteRefusals(ctx, inquiries); err != nil {
		return nil, err
	}
	// A lone group may have it all, as a fix is of no use without its cause.
	screening := lo.Ternary(len(inquiries) == 1, q.Limit, q.Limit*3/5)
	for i, in := range inquiries {
		q.Progress(fmt.Sprintf("Searching for causes: %d of %d groups of like nodes", i, len(inquiries)))
		// An object on which Karpenter's code fails costs only the answers that rest on it.
		if err := s.screen(ctx, in, began.Add(screening)); snapshot.IsReadFailure(err) || ctx.Err() != nil {
			return nil, errors.Join(err, ctx.Err())
		}
	}
	return inquiries, s.confirm(ctx, inquiries, q, began.Add(q.Limit), thorough)
}

func (s *Search) groups(q Question) (inquiries []*inquiry) {
	claims := lo.Keyify(q.Claims)
	isAsked := func(n *node) bool { return lo.HasKey(claims, n.Claim.Name) && n.instanceType != nil }
	// Like nodes have one type, and the rest of a likeness is dear to work out.
	kinds := lo.Keyify(lo.FilterMap(s.nodes, func(n *node, _ int) (string, bool) { return n.Pool.Name + n.offering.Type, isAsked(n) }))
	near := lo.Filter(s.nodes, func(n *node, _ int) bool { return lo.HasKey(kinds, n.Pool.Name+n.offering.Type) })
	for _, like := range lo.PartitionBy(near, (*node).likeness) {
		if asked := lo.Filter(like, func(n *node, _ int) bool { return isAsked(n) }); len(asked) > 0 {
			refused := slices.ContainsFunc(asked, func(n *node) bool { return n.running() && slices.Contains(q.Refused, n.Claim.Name) })
			inquiries = append(inquiries, &inquiry{asked: asked, like: like, refused: refused})
		}
	}
	slices.SortStableFunc(inquiries, func(a, b *inquiry) int {
		stays := func(in *inquiry) int { return lo.Ternary(in.node().running(), 1, 0) }
		return cmp.Or(stays(a)-stays(b), cmp.Compare(priceOf(b.asked), priceOf(a.asked)))
	})
	return inquiries
}

func priceOf(nodes []*node) float64 {
	return lo.SumBy(nodes, func(n *node) float64 { return lo.Ternary(instancetypes.IsPrice(n.price), n.price, 0) })
}

// noteRefusals takes out of stock what Karpenter would ask EC2 for again. It forgets a refusal after three minutes.
func (s *Search) noteRefusals(ctx context.Context, inquiries []*inquiry) error {
	for _, in := range lo.Filter(inquiries, func(in *inquiry, _ int) bool { return in.refused }) {
		sc := &screen{search: s, node: in.node(), deadline: time.Now().Add(time.Minute), everyType: true}
		if step, frees := sc.step(ctx, nil); frees {
			for _, claim := range step.Results.NewNodeClaims {
				for _, it := range claim.InstanceTypeOptions {
					for _, o := range upstream.Launchable(it.Offerings).Compatible(claim.Requirements) {
						s.refused[instancetypes.OfferingOf(it, o)] = true
					}
				}
			}
		}
	}
	if len(s.refused) == 0 {
		return nil
	}
	present, err := s.readPresent(ctx)
	if err == nil {
		s.supposer = present.Alone().Supposer(s.picture.Sold)
	}
	return err
}

// screen gives an inquiry its leads.
func (s *Search) screen(ctx context.Context, in *inquiry, deadline time.Time) error {
	n := in.node()
	if time.Now().After(deadline) {
		return errOutOfTime
	}
	in.blockers = s.blockers(ctx, n)
	if n.State() == nodecause.Deleting || n.Pool.Spec.Replicas != nil {
		// Where their pods would go has no say.
		in.screened, in.blocked, in.leads = true, true, []*lead{{step: &Step{}, share: 1}}
		if n.State() == nodecause.Drifted {
			in.leads[0].lifts = n.pool.roomToReplace()
		}
		return nil
	}
	sc := &screen{search: s, node: n, deadline: deadline, everyType: in.refused}
	today, frees := sc.step(ctx, nil)
	if in.blocked = frees; frees {
		in.leads = []*lead{{step: &today, share: sc.shareOf(today)}}
	} else if sc.err == nil {
		in.leads = sc.leads(ctx, today)
		rank(in.leads)
		s.addUnscreened(ctx, in)
	}
	if n.running() && n.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() && len(in.leads) > 0 {
		// A step does not weigh the move, so the first may need this too.
		first := *in.leads[0]
		first.lifts, first.step = append(slices.Clip(first.lifts), n.pool.anySaving()), nil
		in.leads = slices.Insert(in.leads, 1, &first)
	}
	in.screened = sc.err == nil
	return sc.err
}

func (s *Search) addUnscreened(ctx context.Context, in *inquiry) {
	n := in.node()
	if !n.running() || !n.priced {
		return
	}
	in.leads = append(in.leads, s.onceUnblocked(in)...)
	if len(in.blockers) == 0 && !slices.ContainsFunc(in.leads, func(l *lead) bool { return l.mild() && l.share >= ample }) {
		if cause, found := s.unmerged(ctx, n); found {
			in.unmerged = &cause
		}
	}
	for _, l := range s.fleetLifts(ctx, n, in.unmerged != nil) {
		in.leads = append(in.leads, &lead{lifts: []lift{l}})
	}
	in.leads = slices.Concat(in.leads, s.fewerNodes(n), n.taintForGPUs())
	if shortage, found := lo.Find(in.leads, func(l *lead) bool { return len(l.lifts) == 1 && l.lifts[0].cause.Cause == nodecause.NotOffered }); found && in.refused {
		if lifts := s.dropRefused(*shortage.step); len(lifts) > 0 {
			in.leads = append(in.leads, &lead{lifts: lifts, staysPut: true})
		}
	}
}
