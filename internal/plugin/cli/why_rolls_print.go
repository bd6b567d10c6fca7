package cli

import (
	"fmt"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// describeRolls leaves a halt's evidence to the nodes that it holds, if any are left.
func (a *app) describeRolls(out *nodeLines, rolls []rollout.Progress) {
	for _, roll := range rolls {
		halted := roll.Phase == rollout.Halted
		summary := lo.Ternary(halted, "halted, with ", "") + roll.Summary() + "."
		fmt.Fprintf(&out.Builder, "%s: %s\n", a.paint(bold, "Roll of NodePool "+roll.NodePool), a.paint(lo.Ternary(halted, red, green), summary))
		if !halted || roll.Waiting == 0 {
			out.add("Now", roll.Message)
			out.add("Fix", roll.Fix)
		}
		out.WriteString("\n")
	}
}
