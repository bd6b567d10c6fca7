package status

import (
	"fmt"
	"slices"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// rolls adds a line for the roll of each pool that has opted in. It comes after those for nodes that are stalled.
func (s *survey) rolls(all []rollout.Progress) {
	for _, roll := range all {
		line := Line{Level: OK, Topic: Rolls, Objects: []string{diagnose.Pool(roll.NodePool).String()}, Detail: roll.Message,
			Summary: fmt.Sprintf("NodePool %s: %s", roll.NodePool, roll.Summary()), Command: s.Commands.plugin("why", "nodepool/"+roll.NodePool)}
		switch {
		case roll.Phase == rollout.Halted:
			line.Level, line.Cause = Problem, string(nodecause.RolloutHalted)
			line.Summary = fmt.Sprintf("The roll of NodePool %s is halted: %s", roll.NodePool, roll.Summary())
		case s.picture.Problem() != "" || slices.ContainsFunc(s.report.Lines, func(l Line) bool {
			return l.Topic == Rolls && l.Cause != string(nodecause.RolloutHalted) && l.Level != OK
		}):
			// Good news would sit ill beside a line that says that nodes are stalled.
			continue
		case roll.Phase == rollout.WaitingForPods:
			line.Summary += "; waiting for moved pods"
		case roll.Phase == rollout.WaitingForBudget:
			line.Summary += "; waiting for its window"
		case roll.Phase == rollout.FirstNode:
			line.Summary += "; one node at a time"
		}
		s.add(line)
	}
}
