package fastpath

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/events"

	ourdisruption "github.com/plumbline/plumbline/internal/controller/disruption"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	ourcloudprovider "github.com/plumbline/plumbline/pkg/cloudprovider"
)

const keep = "keep"

// describe gives all of a command that reaches the cluster: the nodes that go, and the claim that replaces them.
func describe(commands []disruption.Command, err error) string {
	if lo.Must0(err); len(commands) == 0 {
		return keep
	}
	command := commands[0]
	words := []string{string(command.Decision()), strings.Join(slices.Sorted(slices.Values(command.SourceNodeNames())), ",")}
	for _, replacement := range command.Replacements {
		claim := replacement.ToNodeClaim()
		words = append(words, fmt.Sprint(claim.Labels, claim.Annotations))
		for _, requirement := range claim.Spec.Requirements {
			words = append(words, fmt.Sprint(requirement.Key, " ", requirement.Operator, requirement.Values, " minValues=", lo.FromPtr(requirement.MinValues)))
		}
		slices.Sort(words[3:])
	}
	return strings.Join(words, "\n")
}

type unvalidated struct{}

func (unvalidated) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

func (r *running) stockSingle() *disruption.SingleNodeConsolidation {
	parts := disruption.MakeConsolidation(r.Clock, r.Cluster, r.Kube, r.Provisioner, r.Provider, r, r.queue)
	return disruption.NewSingleNodeConsolidation(parts, disruption.WithValidator(unvalidated{}))
}

func (r *running) stockMulti() *disruption.MultiNodeConsolidation {
	return disruption.NewMultiNodeConsolidation(disruption.MakeConsolidation(r.Clock, r.Cluster, r.Kube, r.Provisioner, r.Provider, r, r.queue))
}

// ours returns the two methods as the controller has them.
func (r *running) ours() (multi, single disruption.Method) {
	methods := lo.Must(ourdisruption.NewMethods(r.ctx, r.Sources, r.queue))
	return methods[len(methods)-2], methods[len(methods)-1]
}

// pass runs a method over all its candidates.
func (r *running) pass(method disruption.Method) string {
	candidates := r.candidates(method)
	return describe(method.ComputeCommands(r.ctx, r.budgets(), candidates...))
}

// agree tells whether upstream ever decides as we did. It breaks ties between topology domains by the order of a map.
func agree(t *testing.T, subject, ours string, stock func() string) {
	t.Helper()
	seen := map[string]bool{}
	for range 300 {
		if seen[stock()] = true; seen[ours] {
			return
		}
	}
	t.Errorf("for %s we decide:\n%s\nand upstream:\n%s", subject, ours, strings.Join(lo.Keys(seen), "\nor\n"))
}

// compare judges each candidate with one survey, as a pass does, and without. It returns the decisions by node.
func (r *running) compare(t *testing.T) map[string]string {
	t.Helper()
	round := ourcloudprovider.StartSchedulingRound(r.ctx)
	survey, decisions := lo.Must(proof.NewSurvey(round, r.Sources)), map[string]string{}
	candidates, totals := lo.Must2(disruption.GetCandidatesWithTotals(r.ctx, r.Cluster, r.Kube, r, r.Clock, r.Provider, r.stockSingle().ShouldDisrupt, disruption.GracefulDisruptionClass, r.queue, nil))
	slices.SortFunc(candidates, func(a, b *disruption.Candidate) int { return cmp.Compare(a.Name(), b.Name()) })
	budgets := r.budgets()
	for _, candidate := range candidates {
		var complaints []string
		simulate := func(ctx context.Context) string {
			method := r.stockSingle()
			method.SetNodePoolTotals(totals)
			r.published = nil
			decision := describe(method.ComputeCommands(ctx, budgets, candidate))
			complaints = lo.FilterMap(r.published, func(e events.Event, _ int) (string, bool) {
				return fmt.Sprint(e.DedupeValues, e.Message), e.Reason == events.NoCompatibleInstanceTypes
			})
			return decision
		}
		pods := lo.Must(survey.PodsOf(round, candidate))
		reason, proven := lo.Must2(survey.Keeps(round, candidate, pods))
		stock, stockComplaints := simulate(r.ctx), complaints
		narrowed := simulate(survey.Narrow(round, pods))
		NewWithT(t).Expect(complaints).To(Equal(stockComplaints), "the pools that are reported as having no type")
		if narrowed != stock {
			agree(t, candidate.Name(), narrowed, func() string { return simulate(r.ctx) })
		}
		if decisions[candidate.Name()] = narrowed; proven {
			NewWithT(t).Expect([]string{stock, narrowed}).To(HaveEach(keep), "%s is proven to stay: %s", candidate.Name(), reason)
			decisions[candidate.Name()] = "proven: " + reason
		}
	}
	return decisions
}

// compareFleets returns the decisions for the candidates of random fleets, and for each fleet's several nodes. It skips
// the rest of the test if only some seeds were asked for. PLUMBLINE_TEST_FLEETS asks for more than the usual number.
func compareFleets(t *testing.T, generate func(*testing.T, uint64) *fleet) (single, multis []string) {
	t.Helper()
	fleets := lo.Must(strconv.Atoi(cmp.Or(os.Getenv("PLUMBLINE_TEST_FLEETS"), "120")))
	var mu sync.Mutex
	t.Run("seed", func(t *testing.T) {
		for seed := range uint64(fleets) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				r := generate(t, seed).open()
				decisions := r.compare(t)
				// Upstream's own ties can make a validation fail, so the rarer outcome may be ours.
				multi, _ := r.ours()
				several := r.pass(multi)
				agree(t, "several nodes", several, func() string { return r.pass(r.stockMulti()) })
				mu.Lock()
				defer mu.Unlock()
				single, multis = append(single, lo.Values(decisions)...), append(multis, several)
			})
		}
	})
	t.Logf("candidates: %v; fleets with a command for several nodes: %d", lo.CountValuesBy(single, kindOf), len(multis)-lo.Count(multis, keep))
	if len(multis) < fleets {
		t.SkipNow()
	}
	return single, multis
}

// bySpreads is the kind of a decision that only a proof about spreads could reach.
const bySpreads = "proven by spreads"

func kindOf(decision string) string {
	if strings.HasSuffix(decision, "topology spread constraints") {
		return bySpreads
	}
	return strings.FieldsFunc(decision, func(r rune) bool { return r == ':' || r == '\n' })[0]
}

func TestConsolidationDecidesAsUpstreamDoesWhereSpreadsHoldNodes(t *testing.T) {
	single, _ := compareFleets(t, generateSpreadFleet)
	g, kinds := NewWithT(t), lo.CountValuesBy(single, kindOf)
	g.Expect(kinds[bySpreads]).To(BeNumerically(">", kinds[keep]/2), "a fair share of the nodes that stay need no simulation")
	for _, kind := range []string{bySpreads, "delete"} {
		g.Expect(kinds[kind]).To(BeNumerically(">", len(single)/15), kind)
	}
}

func TestConsolidationDecidesAsUpstreamDoesForEachCandidate(t *testing.T) {
	single, multis := compareFleets(t, generateFleet)
	all := strings.Join(single, "\n")
	for _, covered := range []string{
		"delete", "replace", keep, "can move to no other node", "SpotToSpotConsolidation is disabled", "SpotToSpotConsolidation needs",
		"capacity-type In[spot]", "capacity-type In[on-demand]", cloudprovider.ReservationIDLabel + " In", "price-overlay-applied:true", "minValues=2",
	} {
		if !strings.Contains(all, covered) {
			t.Errorf("no decision has %q", covered)
		}
	}
	NewWithT(t).Expect(multis).To(ContainElements(HavePrefix("delete"), HavePrefix("replace")))
}
