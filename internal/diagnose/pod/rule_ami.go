package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const kindAMI kind = "ami"

var amiRule = rule{
	kind: kindAMI, side: sideOffered, step: stepAMIs, cost: costOfWaiting, cause: ifBlamed(CauseAMI),
	constraints: func(p *problem, _ context.Context) constraints {
		if lo.EveryBy(p.catalog.machines, func(m *machine) bool { return m.hasAMI }) {
			return nil
		}
		return constraints{p.amiConstraint()}
	},
	specify: func(p *problem, ctx context.Context, f *finding) {
		for _, c := range f.conflict.only(kindAMI) {
			if s := p.without(ctx, f, c); s != nil {
				c.fact = p.withoutAMI(s)
			}
		}
	},
}

func (p *problem) amiConstraint() *constraint {
	return &constraint{
		object: p.pool.classObject(), field: "spec.amiSelectorTerms",
		fact: amiFact{class: p.pool.class.Name},
		// The scheduler knows nothing of AMIs, so here admits is the whole constraint.
		impose: func(*trial) {},
		admits: func(m *machine) bool { return m.hasAMI },
		remedies: func(s *solution) []remedy {
			return []remedy{{text: fmt.Sprintf("Add an AMI for %s to its amiSelectorTerms.", p.withoutAMI(s).types()), likely: true, unrehearsable: turnsOnAWS}}
		},
	}
}

type amiFact struct {
	class string
	// architectures are those of the suitable types, once they are known. example is one of the types, if others
	// of its architecture do have an AMI.
	architectures []string
	example       string
}

// withoutAMI finds what the types of a solution have in common that no AMI suits.
func (p *problem) withoutAMI(s *solution) amiFact {
	f := amiFact{class: p.pool.class.Name, architectures: s.values(corev1.LabelArchStable)}
	if slices.ContainsFunc(p.catalog.machines, func(m *machine) bool {
		return m.hasAMI && slices.ContainsFunc(f.architectures, m.Requirements.Get(corev1.LabelArchStable).Has)
	}) {
		f.example = s.machines[0].Name
	}
	return f
}

func (f amiFact) statement(zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s selects no AMI for %s", f.class, f.types())
}

func (f amiFact) types() string {
	switch {
	case len(f.architectures) == 0:
		return suitableTypes
	case f.example != "":
		return text.Series(f.architectures, 2, "or") + " types such as " + f.example
	}
	return "architecture " + text.Series(f.architectures, 2, "or")
}
