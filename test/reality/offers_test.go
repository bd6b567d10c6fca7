package reality_test

// This file asks `why` for its fixes, applies them, and holds the cluster against what they said.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// offers has those for pods first. It leaves out the owner's choices, such as spot, which are there for every node.
func (s *sandbox) offers(ctx context.Context, plots map[string]*plot, dir string) (offers []*offer, err error) {
	var pods struct {
		Groups []struct {
			Pods        []string
			Explanation struct{ Fixes []diagnose.Fix }
		}
	}
	var nodes struct {
		Nodes []struct {
			NodeClaim, NodePool string
			Fixes               []struct {
				diagnose.Fix
				Choice string
			}
		}
	}
	if err := errors.Join(s.ask(ctx, filepath.Join(dir, "pods.json"), &pods, "-A"), s.ask(ctx, filepath.Join(dir, "nodes.json"), &nodes, "nodes")); err != nil {
		return nil, err
	}
	for _, g := range pods.Groups {
		if p := plots[plotName.FindString(lo.FirstOrEmpty(g.Pods))]; p != nil && len(g.Explanation.Fixes) > 0 {
			offers = append(offers, &offer{Fix: g.Explanation.Fixes[0], plot: p})
		}
	}
	for _, n := range nodes.Nodes {
		p := plots[plotName.FindString(n.NodePool)]
		if p == nil || len(n.Fixes) == 0 || n.Fixes[0].Choice != "" {
			continue
		}
		if same, found := lo.Find(offers, func(o *offer) bool { return o.plot == p && len(o.claims) > 0 && o.Text == n.Fixes[0].Text }); found {
			same.claims = append(same.claims, n.NodeClaim)
		} else {
			offers = append(offers, &offer{Fix: n.Fixes[0].Fix, plot: p, claims: []string{n.NodeClaim}})
		}
	}
	return offers, nil
}

// ask runs `why`, and keeps its output in a file.
func (s *sandbox) ask(ctx context.Context, path string, into any, about string) error {
	cmd := s.command(ctx, plugin(s.Paths), "why", about, "-o", "json")
	var complaint strings.Builder
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		return fmt.Errorf("why %s: %w: %s", about, err, strings.TrimSpace(complaint.String()))
	}
	return errors.Join(json.Unmarshal(output, into), os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, output, 0o600))
}

// applyWave runs the fixes' commands as a user would, and scores them once nothing moves.
func (s *sandbox) applyWave(ctx context.Context, wave []*offer, before fleet) (fleet, error) {
	wave = lo.Filter(wave, func(o *offer, _ int) bool { return o.applies() })
	if len(wave) == 0 {
		return before, nil
	}
	for _, o := range wave {
		if err := s.run(ctx, "/bin/sh", "", "-c", strings.Join(o.Commands, " && ")); err != nil {
			o.broken = append(o.broken, err.Error())
		} else if len(o.Settings) > 0 {
			if err := s.awaitRestart(ctx); err != nil {
				return fleet{}, fmt.Errorf("waiting for the controller's new settings: %w", err)
			}
		}
	}
	after, err := s.settle(ctx)
	for _, o := range wave {
		if len(wave) == 1 {
			o.score(before, after)
		} else {
			o.score(before.within(o.plot), after.within(o.plot))
		}
	}
	// A pod that is stranded where no fix was applied may be any fix's doing.
	for _, workload := range newlyWaiting(before, after) {
		if len(wave) > 1 && !slices.ContainsFunc(wave, func(o *offer) bool { return strings.Contains(workload, o.plot.name) }) {
			lo.ForEach(wave, func(o *offer, _ int) { o.broken = append(o.broken, workload+" is stranded") })
		}
	}
	return after, err
}

func (s *sandbox) awaitRestart(ctx context.Context) error {
	old := s.controller
	return until(ctx, func(ctx context.Context) (bool, error) {
		if s.controller = cmp.Or(s.deployment.Controller(), old); s.controller == old {
			return false, nil
		}
		return s.pricesAreOut(ctx)
	})
}

func (o *offer) score(before, after fleet) {
	broke := func(format string, args ...any) { o.broken = append(o.broken, fmt.Sprintf(format, args...)) }
	if after.Restless {
		broke("the cluster never came to rest")
	}
	if left := after.within(o.plot).waiting(); len(o.claims) == 0 && left > 0 {
		broke("%d pods still wait", left)
	}
	for _, workload := range newlyWaiting(before, after) {
		broke("%s is stranded", workload)
	}
	due := func(n node) bool { return slices.Contains(o.claims, n.Claim) && (n.Drifted || n.Draining) }
	stayed := lo.CountBy(after.Nodes, func(n node) bool { return slices.Contains(o.claims, n.Claim) })
	switch {
	case slices.ContainsFunc(after.Nodes, due):
		broke("the roll is still stalled")
	// Which of several like nodes stays is chance. To take an edit back ends a stall with the node in place.
	case len(o.claims) > 0 && stayed == len(o.claims) && !slices.ContainsFunc(before.Nodes, due):
		broke("no node went")
	}
	if said, moved := o.Rehearsed.Hourly, after.bill()-before.bill(); said != nil && math.Abs(moved-*said) > 0.1*after.within(o.plot).bill()+1e-6 {
		broke("the bill moved by $%.3f an hour, and not by $%.3f", moved, *said)
	}
}

func newlyWaiting(before, after fleet) []string {
	return lo.Filter(sortedKeys(after.Waiting), func(workload string, _ int) bool { return after.Waiting[workload] > before.Waiting[workload] })
}

func (f fleet) waiting() int { return lo.Sum(lo.Values(f.Waiting)) }

// within is a plot's part of the fleet. A node of a pool that a fix has made belongs to the plot of its pods.
func (f fleet) within(p *plot) fleet {
	f.Nodes = lo.Filter(f.Nodes, func(n node, _ int) bool { return plotName.FindString(n.Pool+" "+strings.Join(n.Pods, " ")) == p.name })
	f.Waiting = lo.PickBy(f.Waiting, func(workload string, _ int) bool { return strings.Contains(workload, p.name) })
	return f
}
