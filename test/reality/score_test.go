package reality_test

// This file asks plan, and holds its answer against a record.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	. "github.com/plumbline/plumbline/test/environment"
)

// An answer has the fields of plan's JSON that are scored.
type answer struct {
	Bill  struct{ Before, After float64 }
	Nodes []struct {
		NodeClaim, Action  string
		Estimated, Already bool
	}
	StrandedPods []struct {
		State    string
		Workload struct{ Kind, Name string }
	}
	Stalls []stall

	err error
}

type stall struct {
	NodePool, Kind, Name string
	NodeClaims           []string
}

// raced tells whether the stall names the budget that holds up a node's drain, if not the node. Nodes that are deleted
// together drain together, and which of them keeps the budget's last pod is a race. Each budget has its workload's name.
func (s stall) raced(n node) bool {
	return n.Draining && s.Kind == "PodDisruptionBudget" && s.NodePool == n.Pool &&
		slices.ContainsFunc(n.Pods, func(pod string) bool { return strings.HasPrefix(pod, s.Name+"-") })
}

func plugin(paths Paths) string { return filepath.Join(paths.Root, "bin", "kubectl-plumbline") }

// plan also leaves its output in the seed's folder.
func (r *record) plan(ctx context.Context, paths Paths, source ...string) (a answer) {
	cmd := exec.CommandContext(ctx, plugin(paths), slices.Concat([]string{"plan", "-o", "json", "-n", Namespace}, source, r.Arguments)...)
	var complaint strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = r.dir, []string{"HOME=" + r.dir}, &complaint
	output, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		return answer{err: fmt.Errorf("plan: %w: %s", err, strings.TrimSpace(complaint.String()))}
	}
	a.err = errors.Join(json.Unmarshal(output, &a), os.WriteFile(r.path(planFile), output, 0o600))
	return a
}

// A difference has what only plan said, and what only happened.
type difference struct{ invented, missed []string }

func differ(said, happened sets.Set[string]) difference {
	return difference{sets.List(said.Difference(happened)), sets.List(happened.Difference(said))}
}

func (d difference) exact() bool { return len(d.invented)+len(d.missed) == 0 }

func (d difference) String() (words string) {
	if len(d.missed) > 0 {
		words += fmt.Sprintf(" MISSED %v", d.missed)
	}
	if len(d.invented) > 0 {
		words += fmt.Sprintf(" INVENTED %v", d.invented)
	}
	return words
}

type score struct {
	*record
	said                   answer
	drift, strand, stall   difference
	drifts, strands, holds int
	// billError is plan's bill after the change, over the real one, less one.
	billError float64
}

func (r *record) score(said answer) score {
	drifted, planned := r.drift(said)
	stranded, stalled := r.stranded(), r.stalled()
	saidStranded, saidStalled := sets.New[string](), sets.New[string]()
	for _, pod := range said.StrandedPods {
		// No other state can be seen in a cluster.
		if pod.State == "Pending" {
			saidStranded.Insert(pod.Workload.Kind + "/" + pod.Workload.Name)
		}
	}
	for _, stall := range said.Stalls {
		if raced := claims(r.After.Nodes, stall.raced); len(raced) > 0 {
			saidStalled = saidStalled.Union(raced)
		} else {
			saidStalled.Insert(stall.NodeClaims...)
		}
	}
	s := score{record: r, said: said, drift: differ(planned, drifted), strand: differ(saidStranded, stranded), stall: differ(saidStalled, stalled),
		drifts: len(drifted), strands: len(stranded), holds: len(stalled)}
	if bill := r.After.bill(); said.Bill.After != bill {
		s.billError = said.Bill.After/bill - 1
	}
	return s
}

func claims(nodes []node, where func(node) bool) sets.Set[string] {
	return sets.New(lo.FilterMap(nodes, func(n node, _ int) (string, bool) { return n.Claim, where(n) })...)
}

// drift leaves out a claim that plan deletes outright and that did go: whether it drifts first is a race.
func (r *record) drift(said answer) (happened, planned sets.Set[string]) {
	happened = claims(r.Before.Nodes, func(n node) bool { return slices.Contains(r.Drifted, n.Claim) })
	staying, planned := claims(r.After.Nodes, func(n node) bool { return !n.Draining }), sets.New[string]()
	for _, n := range said.Nodes {
		switch {
		case n.Estimated:
		case n.Action == "Replace":
			planned.Insert(n.NodeClaim)
		case n.Action == "Delete" && !staying.Has(n.NodeClaim):
			happened.Delete(n.NodeClaim)
		}
	}
	return happened, planned
}

// stranded has the workloads with more pods waiting than before.
func (r *record) stranded() sets.Set[string] {
	return sets.KeySet(lo.PickBy(r.After.Waiting, func(workload string, pods int) bool { return pods > r.Before.Waiting[workload] }))
}

// stalled has the claims that were to go and have not. plan cannot name one that came later.
func (r *record) stalled() sets.Set[string] {
	going := func(n node) bool { return n.Drifted || n.Draining }
	return claims(r.After.Nodes, going).Intersection(claims(r.Before.Nodes, func(n node) bool { return !going(n) }))
}

func (s score) billBeforeIsExact() bool { return math.Abs(s.said.Bill.Before-s.Before.bill()) < 0.001 }

func (s score) restless() bool { return s.Before.Restless || s.After.Restless }

func (s score) String() string {
	line := fmt.Sprintf("seed %2d: %2d -> %2d nodes, $%.3f -> $%.3f, planned $%.3f (%+5.1f%%); %d drifted%s; %d stranded%s; %d stalled%s; %d+%d s: %s",
		s.Seed, len(s.Before.Nodes), len(s.After.Nodes), s.Before.bill(), s.After.bill(), s.said.Bill.After, 100*s.billError,
		s.drifts, s.drift, s.strands, s.strand, s.holds, s.stall, s.Before.Seconds, s.After.Seconds, s.Change.Description)
	if !s.billBeforeIsExact() {
		line += fmt.Sprintf(". WRONG BILL BEFORE: $%.3f", s.said.Bill.Before)
	}
	if s.restless() {
		line += ". NEVER SETTLED"
	}
	if s.said.err != nil {
		line += ". " + s.said.err.Error()
	}
	return line
}
