package whypod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/text"
)

// This file rehearses the explainer's candidates, and keeps those that place all of a group's pods and strand no other.

const (
	// The time for all the rehearsals of a run, with one stuck group and with several.
	timeForOne     = time.Minute
	timeForSeveral = 15 * time.Second
	// mostCandidates is how many are rehearsed for one group.
	mostCandidates = 6
)

// A reviewer has the trials of one run.
type reviewer struct {
	*investigation
	// trials are by whether EC2 is taken to have no Spot capacity.
	trials map[bool]*fixes.Trial
	// played has each fix's result, so that workloads with one cause share a rehearsal.
	played   map[string]played
	deadline time.Time
	several  bool
}

type played struct {
	fixes.Result
	err error
}

// review replaces the fixes of the groups, which are in order of size.
func (v *investigation) review(ctx context.Context, groups []*Group) error {
	groups = lo.Filter(groups, func(g *Group, _ int) bool { return g.Stuck && len(g.Explanation.Candidates) > 0 })
	r := &reviewer{investigation: v, trials: map[bool]*fixes.Trial{}, played: map[string]played{}, several: len(groups) > 1}
	r.deadline = time.Now().Add(lo.CoalesceOrEmpty(v.Patience, lo.Ternary(r.several, timeForSeveral, timeForOne)))
	for _, withoutSpot := range []bool{false, true} {
		trial, err := fixes.NewTrial(ctx, v.Picture)
		if err != nil {
			return err
		}
		r.trials[withoutSpot] = trial
	}
	r.trials[true].Refuse(prices.Offering{CapacityType: karpv1.CapacityTypeSpot})
	for i, g := range groups {
		v.progress("Rehearsing fixes: %d of %d workloads", i, len(groups))
		r.choose(ctx, g)
		g.Message = g.Explanation.Message()
	}
	return ctx.Err()
}

func (r *reviewer) choose(ctx context.Context, g *Group) {
	var kept, failed []podcause.Candidate
	for _, c := range lo.Slice(g.Explanation.Candidates, 0, mostCandidates) {
		if tried, holds := r.tryWithRoom(ctx, g, c); holds {
			kept = append(kept, tried)
		} else if c.Unrehearsed == "" {
			failed = append(failed, c)
		}
	}
	if len(failed) > 0 && !slices.ContainsFunc(kept, func(c podcause.Candidate) bool { return c.Rehearsed != nil }) {
		if both, found := r.firstPair(ctx, g, failed); found {
			kept = append(kept, both)
		} else if time.Now().Before(r.deadline) {
			g.NoFix = noFix(len(g.pods), failed)
		}
	}
	podcause.Rank(kept)
	g.Explanation.Candidates, g.Explanation.Fixes = kept, podcause.Best(kept)
}

func noFix(pods int, failed []podcause.Candidate) string {
	who := "the pod"
	if pods > 1 {
		who = fmt.Sprintf("all %d pods", pods)
	}
	return fmt.Sprintf("No change that was rehearsed, alone or with another, gets %s a node and strands no other. This was not enough: %s", who, failed[0].Text)
}

// try returns the candidate with its effect, or with why that is not known. It reports false for one that is no fix.
func (r *reviewer) try(ctx context.Context, g *Group, c podcause.Candidate) (podcause.Candidate, fixes.Result, bool) {
	advice := c.Unrehearsed
	result, err := r.play(ctx, c)
	c.Fix = result.Fix
	switch {
	case errors.Is(err, fixes.ErrRefused):
		return c, result, false
	case advice != "":
		// It was played only for its commands, and for the nodes that it replaces.
		c.Rehearsed, c.Unrehearsed = nil, advice
	case err != nil && r.several && !time.Now().Before(r.deadline):
		c.Unrehearsed = fmt.Sprintf("Not rehearsed, for lack of time. This does it: %s", g.Command())
	case err != nil:
	case !result.Harmless():
		return c, result, false
	case result.PlacedAnyway(g.pods...) && !c.WithoutSpot:
		c.Rehearsed, c.Unrehearsed = nil, "Not rehearsed: the simulation finds a node even without it."
	default:
		return c, result, result.Places(g.pods...)
	}
	return c, result, true
}

func (r *reviewer) play(ctx context.Context, c podcause.Candidate) (fixes.Result, error) {
	key := fmt.Sprint(c.WithoutSpot, c.Rehashes, string(lo.Must(json.Marshal(c.Fix))))
	p, known := r.played[key]
	switch {
	case known:
	case !time.Now().Before(r.deadline):
		// Even to write a fix's commands takes a read of its workload.
		return fixes.Result{Fix: wordsOnly(c.Fix)}, fixes.ErrUnrehearsable
	default:
		limited, cancel := context.WithDeadline(ctx, r.deadline)
		defer cancel()
		p.Result, p.err = r.trials[c.WithoutSpot].Of(limited, c.Fix)
		r.played[key] = p
	}
	return p.Result, p.err
}

// wordsOnly is for a fix that there was no time for. A patch that has not been through a trial may be one that the API server refuses.
func wordsOnly(fix diagnose.Fix) diagnose.Fix {
	return diagnose.Fix{Text: fix.Text, Unrehearsed: "Not rehearsed: the time ran out."}
}

// markAdvice is for the fixes that are not the explainer's, such as to check that a scheduler runs.
func markAdvice(groups []Group) {
	for _, g := range groups {
		for i, fix := range g.Explanation.Fixes {
			if fix.Rehearsed == nil && fix.Unrehearsed == "" {
				g.Explanation.Fixes[i].Unrehearsed = "Not rehearsed: it is not about what Karpenter launches."
			}
		}
	}
}

// Command is the one that explains this group alone.
func (g Group) Command() string {
	target := lo.FirstOrEmpty(g.Pods)
	if w := g.Explanation.Workload; w != nil {
		if _, known := newWorkload(w.Kind); known {
			target = text.Fold(w.Kind) + "/" + w.Name
		}
	}
	return fmt.Sprintf("kubectl plumbline why %s -n %s", target, g.Namespace)
}
