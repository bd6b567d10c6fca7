package pod

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const kindAvoider kind = "avoider"

var avoiderRule = rule{
	kind: kindAvoider, side: sideOffered, step: stepTopology, cost: costOfWaiting, cause: topologyCause, prevails: true,
	constraints: func(p *problem, _ context.Context) constraints {
		// A new node is a new host, so only wider domains can be held against it.
		if wide := lo.Reject(p.avoiders, func(r avoider, _ int) bool { return r.key == corev1.LabelHostname }); len(wide) > 0 {
			return constraints{p.avoiderConstraint(wide)}
		}
		return nil
	},
}

// An avoider is a running pod whose required anti-affinity may select the pending one.
type avoider struct {
	diagnose.Object
	key, domain string
}

func (q *inquiry) findAvoiders() []avoider {
	var found []avoider
	q.cluster.State.ForPodsWithAntiAffinity(func(other *corev1.Pod, node *corev1.Node) bool {
		for _, term := range podspec.AntiAffinityTerms(other) {
			if podspec.Matches(other, term, q.pod) != podspec.No {
				found = append(found, avoider{diagnose.Pod(other), term.TopologyKey, node.Labels[term.TopologyKey]})
			}
		}
		return true
	})
	return found
}

func (p *problem) avoiderConstraint(avoiders []avoider) *constraint {
	first := lo.MinBy(avoiders, func(a, b avoider) bool { return a.Name < b.Name })
	names := lo.Map(avoiders, func(r avoider, _ int) string { return r.Namespace + "/" + r.Name })
	held := lo.FilterMap(avoiders, func(r avoider, _ int) (string, bool) { return r.domain, r.key == first.key })
	return &constraint{
		object: first.Object, field: "spec.affinity.podAntiAffinity",
		fact:   avoidersFact{pods: sorted(names), domains: sorted(held), key: first.key},
		impose: func(t *trial) { t.avoided = true },
		remedies: func(*solution) []remedy {
			return append(p.apartRemedies(first.key), remedy{text: "Narrow that podAntiAffinity, or make it preferred.", onlyIf: "those pods may share a " + noun(first.key)})
		},
	}
}

type avoidersFact struct {
	// pods are given as namespace/name.
	pods, domains []string
	key           string
}

func (f avoidersFact) statement(zoneMap) string {
	return fmt.Sprintf("the podAntiAffinity of %s keeps this pod out of %s %s", text.Series(f.pods, 1, "and"), noun(f.key), text.Series(f.domains, 4, "and"))
}
