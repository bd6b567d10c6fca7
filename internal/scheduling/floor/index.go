package floor

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// values is what a label may be on a machine: absent, unknown, or "=" and the alternatives with commas between them.
type values string

const (
	absent  values = ""
	unknown values = "?"
)

func valuesOf(requirement *scheduling.Requirement) values {
	switch requirement.Operator() {
	case corev1.NodeSelectorOpIn:
		all := requirement.Values()
		slices.Sort(all)
		return values("=" + strings.Join(all, ","))
	case corev1.NodeSelectorOpDoesNotExist:
		return absent
	}
	return unknown
}

func normalized(key string) string { return cmp.Or(karpv1.NormalizedLabels[key], key) }

// An index finds the machines that a pod's selectors and tolerations admit. It judges each value of a label once, and
// not each of the tens of thousands of machines.
type index struct {
	problem  Problem
	machines []machine
	// launched are the machines that do not run yet.
	launched *big.Int
	byTaints map[string]*tainted
	// These are filled as they are needed.
	byLabel      map[string]map[values]*big.Int
	byExpression map[string]matches
}

type tainted struct {
	taints   []corev1.Taint
	machines *big.Int
}

// matches are the machines that may meet an expression, and those of them that are sure to.
type matches struct{ may, sure *big.Int }

func newIndex(p Problem, machines []machine) *index {
	x := &index{problem: p, machines: machines, launched: where(machines, func(m machine) bool { return m.node == nil }),
		byTaints: map[string]*tainted{}, byLabel: map[string]map[values]*big.Int{}, byExpression: map[string]matches{}}
	for i, m := range machines {
		var key string
		for _, taint := range m.taints {
			key += taint.ToString() + "\n"
		}
		if x.byTaints[key] == nil {
			x.byTaints[key] = &tainted{m.taints, new(big.Int)}
		}
		set := x.byTaints[key].machines
		set.SetBit(set, i, 1)
	}
	return x
}

// mayRun leaves out only the machines that the pod surely cannot be placed on. The result is the caller's.
func (x *index) mayRun(pod *corev1.Pod) *big.Int {
	return x.admitted(pod, podspec.RequiredTerms(pod), func(m matches) *big.Int { return m.may })
}

// surelyRun returns the machines, among those yet to be launched, that a DaemonSet's pod is sure to come to.
func (x *index) surelyRun(pod *corev1.Pod) *big.Int {
	terms := podspec.RequiredTerms(pod)
	byLabels := lo.Filter(terms, func(term corev1.NodeSelectorTerm, _ int) bool {
		return len(term.MatchExpressions) > 0 && len(term.MatchFields) == 0
	})
	if pod.Spec.NodeName != "" || len(terms) > 0 && len(byLabels) == 0 {
		return new(big.Int)
	}
	set := x.admitted(pod, byLabels, func(m matches) *big.Int { return m.sure })
	return set.And(set, x.launched)
}

func (x *index) admitted(pod *corev1.Pod, terms []corev1.NodeSelectorTerm, pick func(matches) *big.Int) *big.Int {
	set := new(big.Int)
	for _, t := range x.byTaints {
		if podspec.Tolerates(pod, t.taints) {
			set.Or(set, t.machines)
		}
	}
	for key, value := range pod.Spec.NodeSelector {
		set.And(set, pick(x.meeting(corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})))
	}
	if len(terms) == 0 {
		return set
	}
	byAnyTerm := new(big.Int)
	for _, term := range terms {
		byTerm := new(big.Int).Set(set)
		for _, expression := range term.MatchExpressions {
			byTerm.And(byTerm, pick(x.meeting(expression)))
		}
		byAnyTerm.Or(byAnyTerm, byTerm)
	}
	return byAnyTerm
}

func (x *index) meeting(expression corev1.NodeSelectorRequirement) matches {
	key := fmt.Sprintf("%q %q %q", expression.Key, expression.Operator, expression.Values)
	if found, known := x.byExpression[key]; known {
		return found
	}
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{expression}}
	selector := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}})
	found := matches{new(big.Int), new(big.Int)}
	for label, machines := range x.labelled(expression.Key) {
		answer := meets(selector, expression.Key, label)
		if answer != podspec.No {
			found.may.Or(found.may, machines)
		}
		if answer == podspec.Yes {
			found.sure.Or(found.sure, machines)
		}
	}
	x.byExpression[key] = found
	return found
}

func meets(selector *nodeaffinity.LazyErrorNodeSelector, key string, label values) podspec.Answer {
	if label == unknown {
		return podspec.Maybe
	}
	alternatives, met := strings.Split(strings.TrimPrefix(string(label), "="), ","), 0
	for _, value := range alternatives {
		node := &corev1.Node{}
		if label != absent {
			node.ObjectMeta = metav1.ObjectMeta{Labels: map[string]string{key: value}}
		}
		matched, err := selector.Match(node)
		if err != nil {
			return podspec.Maybe
		}
		if matched {
			met++
		}
	}
	switch met {
	case 0:
		return podspec.No
	case len(alternatives):
		return podspec.Yes
	}
	return podspec.Maybe
}

// labelled sorts the machines by what a label may be on them.
func (x *index) labelled(key string) map[values]*big.Int {
	if x.byLabel[key] != nil {
		return x.byLabel[key]
	}
	undeclared := absent
	if x.setByOthers(key) {
		undeclared = unknown
	}
	sorted := map[values]*big.Int{}
	for i, m := range x.machines {
		label := m.label(key, undeclared)
		if sorted[label] == nil {
			sorted[label] = new(big.Int)
		}
		sorted[label].SetBit(sorted[label], i, 1)
	}
	x.byLabel[key] = sorted
	return sorted
}

// label returns undeclared for a machine that is yet to be launched, if nothing in its pool or its type gives the label.
func (m machine) label(key string, undeclared values) values {
	if m.node != nil {
		if value, has := m.node.Labels[key]; has {
			return values("=" + value)
		}
		return absent
	}
	for _, declared := range m.labels {
		if requirement := declared[normalized(key)]; requirement != nil {
			return valuesOf(requirement)
		}
	}
	return undeclared
}

// setByOthers tells whether a node may get a label that its pool does not declare: from the kubelet, from user data,
// or from some controller.
func (x *index) setByOthers(key string) bool {
	domain, _, _ := strings.Cut(normalized(key), "/")
	for _, reserved := range []string{"kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh"} {
		if strings.HasSuffix(domain, reserved) {
			return true
		}
	}
	declaring := map[string]bool{}
	for _, pool := range x.problem.Pools {
		template := pool.Spec.Template
		declaring[pool.Name] = lo.HasKey(template.Labels, key) ||
			slices.ContainsFunc(template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key })
	}
	return slices.ContainsFunc(x.problem.Nodes, func(node Node) bool {
		return node.billed() && lo.HasKey(node.Labels, key) && !declaring[node.Pool]
	})
}
