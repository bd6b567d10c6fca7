package packing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/packing"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// validationDelay is upstream's.
	validationDelay = 15 * time.Second
	// mostSimulations bounds one pass, and searchDeadline is for a starved process. Upstream's methods wait meanwhile.
	mostSimulations, searchDeadline = 4, time.Minute
	// restFactor is how many times as long as a fruitless pass took the next one waits.
	restFactor = 5
)

// Options are what the method is built from.
type Options struct {
	proof.Sources
	Queue  *disruption.Queue
	Ledger *Ledger
	// StartRound returns the context for the simulations of one moment.
	StartRound func(context.Context) context.Context
}

type lastMethod interface {
	disruption.Method
	disruption.NodePoolTotalsSetter
}

// method runs when upstream's last method has found nothing. It stands in for that one, and is not a method beside it,
// because the disruption controller reads every node and pod again for each method, every ten seconds.
type method struct {
	lastMethod
	Options
	finder packing.Finder
	totals map[string]disruption.NodePoolTotals
	// settled is the state of the cluster, and the budgets, at the last pass that left nothing to try.
	settled   string
	notBefore time.Time
	// issued is the last command and its group, until the next pass.
	issued *packing.Move
	group  packing.Group
}

// After adds packing's moves to the end of upstream's methods.
func After(methods []disruption.Method, options Options) ([]disruption.Method, error) {
	last, weighs := lo.LastOrEmpty(methods).(lastMethod)
	if !weighs || last.ConsolidationType() != new(disruption.SingleNodeConsolidation).ConsolidationType() {
		return nil, errors.New("upstream Karpenter's last method of disruption is not single-node consolidation, which packing follows")
	}
	return append(slices.Clone(methods[:len(methods)-1]), &method{lastMethod: last, Options: options}), nil
}

// SetNodePoolTotals takes what the Balanced policy scores by.
func (m *method) SetNodePoolTotals(totals map[string]disruption.NodePoolTotals) {
	m.totals = totals
	m.lastMethod.SetNodePoolTotals(totals)
}

// ComputeCommands implements [disruption.Method]. No failure of packing's fails the pass.
func (m *method) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	ours := lo.Filter(candidates, func(c *disruption.Candidate, _ int) bool { return packing.OptedIn(c.NodePool) })
	commands, err := m.lastMethod.ComputeCommands(ctx, budgets, candidates...)
	if err != nil || len(commands) > 0 || len(ours) == 0 {
		return commands, err
	}
	// The queue names the replacements when it starts a command, which a conflict can prevent.
	if m.issued != nil && m.issued.Replacements[0].Name == "" {
		m.finder.Recall(m.group)
	}
	if m.issued = nil; m.Ledger.busy() || m.Clock.Now().Before(m.notBefore) {
		return nil, nil
	}
	if err := guarded(ctx, func() error { return m.pass(ctx, budgets, ours) }); err != nil && !errors.Is(err, packing.ErrUnsettled) {
		moves.WithLabelValues(outcomeOf(err)).Inc()
		log.FromContext(ctx).Error(err, "consolidating without packing")
		m.issued, m.notBefore = nil, m.Clock.Now().Add(time.Minute)
	}
	if m.issued == nil {
		return nil, nil
	}
	return []disruption.Command{m.issued.Command}, nil
}

// pass sets issued if it finds a move.
func (m *method) pass(ctx context.Context, budgets map[string]int, candidates []*disruption.Candidate) error {
	// A node becomes a candidate, and a budget opens, with no change of the cluster's state.
	state, began := fmt.Sprint(m.Cluster.ConsolidationState(), budgets, len(candidates)), m.Clock.Now()
	if state == m.settled {
		return nil
	}
	move, group, exhausted, err := m.search(ctx, budgets, candidates)
	if move == nil {
		if m.notBefore = m.Clock.Now().Add(restFactor * m.Clock.Since(began)); exhausted {
			m.settled = state
		}
		return err
	}
	if move, err = m.validate(ctx, move); move == nil {
		moves.WithLabelValues(outcomeInvalid).Inc()
		return err
	}
	// If a replacement cannot be launched, the nodes stay as they are, and are not to be tried again at once.
	m.finder.Dismiss(group, m.Clock.Now())
	m.Ledger.begin(move, group.Fingerprint)
	m.announce(move)
	m.issued, m.group = move, group
	return nil
}

func (m *method) search(ctx context.Context, budgets map[string]int, candidates []*disruption.Candidate) (_ *packing.Move, _ packing.Group, exhausted bool, _ error) {
	ctx, cancel := context.WithTimeout(m.StartRound(ctx), searchDeadline)
	defer cancel()
	byName := lo.KeyBy(candidates, (*disruption.Candidate).Name)
	groups, more, err := m.finder.Find(ctx, m.Sources, budgets, lo.Map(candidates, func(c *disruption.Candidate, _ int) *packing.Node { return m.nodeOf(ctx, c) }))
	if err != nil {
		return nil, packing.Group{}, false, err
	}
	for _, group := range lo.Slice(groups, 0, mostSimulations) {
		move, err := packing.PlanMove(ctx, m.Sources, m.totals, lo.Map(group.Nodes, func(node *packing.Node, _ int) *disruption.Candidate { return byName[node.Name] })...)
		if move != nil || err != nil {
			return move, group, false, err
		}
		moves.WithLabelValues(outcomeTooSmall).Inc()
		m.finder.Dismiss(group, m.Clock.Now())
	}
	return nil, packing.Group{}, !more && len(groups) <= mostSimulations, nil
}

func (m *method) nodeOf(ctx context.Context, c *disruption.Candidate) *packing.Node {
	return &packing.Node{
		Name: c.Name(), Labels: c.Labels(), Price: c.Price, Requests: resources.Subtract(c.PodRequests(), c.DaemonSetRequests()),
		Pods: func() ([]*corev1.Pod, error) {
			pods, err := c.Pods(ctx, m.Kube)
			return lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) }), err
		},
	}
}

func (m *method) announce(move *packing.Move) {
	moves.WithLabelValues(outcomeStarted).Inc()
	move.EmitCandidateEvents(m.Recorder)
	names := move.SourceNodeNames()
	m.Recorder.Publish(events.Event{
		InvolvedObject: move.Candidates[0].NodePool, Type: corev1.EventTypeNormal, Reason: apis.ReasonRepacking, DedupeValues: names,
		Message: fmt.Sprintf("Replacing %s, at $%.3f an hour, with %s at $%.3f. That saves $%.3f an hour, or $%.3f if EC2 has only the dearest types.",
			nodeList(names), move.Before, text.Count(len(move.Replacements), "node"), move.After, move.Before-move.After, move.Before-move.AtWorst),
	})
}

func nodeList(names []string) string { return text.Series(names, 8, "and") }
