package floor

import (
	"maps"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/floats"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A workload is the pods of a problem, added up.
type workload struct {
	resources resourceNames
	groups    []*group
	daemons   []daemon
	// fixed and movable are the requests on each of the problem's nodes: of the pods that stay with it, and of the rest.
	fixed, movable []amounts

	byRules map[string]*group
}

// A group is the pods that may run on the same machines.
type group struct {
	// pod stands for them all.
	pod      *corev1.Pod
	requests amounts
	// nodes are the indexes of those that they run on now.
	nodes []int
}

// A daemon is what a DaemonSet takes of each machine that it runs on.
type daemon struct {
	pod      *corev1.Pod
	requests amounts
}

func readWorkload(p Problem, names resourceNames) workload {
	w := workload{resources: names, byRules: map[string]*group{}}
	smallest := map[types.NamespacedName]amounts{}
	for i, node := range p.Nodes {
		w.fixed, w.movable = append(w.fixed, names.none()), append(w.movable, names.none())
		for _, pod := range node.Pods {
			if !podutils.IsActive(pod) {
				continue
			}
			requests := names.of(resources.RequestsForPods(pod))
			if node.billed() && !Overhead(pod) {
				g := w.add(pod, requests)
				g.nodes = append(g.nodes, i)
				floats.Add(w.movable[i], requests)
				continue
			}
			floats.Add(w.fixed[i], requests)
			if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
				set := types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}
				requests.lowerTo(smallest[set])
				smallest[set] = requests
			}
		}
	}
	for _, pod := range p.Pods {
		if podutils.IsActive(pod) && !Overhead(pod) {
			w.add(pod, names.of(resources.RequestsForPods(pod)))
		}
	}
	for _, set := range p.DaemonSets {
		// Admission may change what a pod requests, so its running pods know better than its template.
		requests := smallest[types.NamespacedName{Namespace: set.Namespace, Name: set.Name}]
		if requests == nil {
			requests = names.of(resources.RequestsForPods(daemonset.PodForDaemonSet(set.DeepCopy())))
		}
		if set.DeletionTimestamp.IsZero() {
			w.daemons = append(w.daemons, daemon{podspec.NextDaemonPod(set), requests})
		}
	}
	return w
}

func (w *workload) add(pod *corev1.Pod, requests amounts) *group {
	rules := rulesOf(pod, requests)
	g := w.byRules[rules]
	if g == nil {
		g = &group{pod: pod, requests: w.resources.none()}
		w.byRules[rules], w.groups = g, append(w.groups, g)
	}
	floats.Add(g.requests, requests)
	return g
}

// rulesOf is equal for pods that may run on the same machines.
func rulesOf(pod *corev1.Pod, requests amounts) string {
	key := make([]byte, 0, 256)
	write := func(words ...string) {
		for _, word := range words {
			key = append(append(key, word...), 0)
		}
		key = append(key, '\n')
	}
	for _, label := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		write("label", label, pod.Spec.NodeSelector[label])
	}
	for _, term := range podspec.RequiredTerms(pod) {
		write("term")
		for _, expression := range term.MatchExpressions {
			write(expression.Key, string(expression.Operator))
			write(expression.Values...)
		}
	}
	for _, t := range pod.Spec.Tolerations {
		write("toleration", t.Key, string(t.Operator), t.Value, string(t.Effect))
	}
	for r := firstExtended; r < len(requests); r++ {
		if requests[r] > 0 {
			write("resource", strconv.Itoa(r))
		}
	}
	return string(key)
}

// labelKeys returns the labels that some pod selects by, in Karpenter's spelling. No other tells two machines apart.
func (w workload) labelKeys() []string {
	keys := sets.New[string]()
	note := func(pod *corev1.Pod) {
		for _, expression := range podspec.Required(pod) {
			keys.Insert(normalized(expression.Key))
		}
	}
	for _, g := range w.groups {
		note(g.pod)
	}
	for _, d := range w.daemons {
		note(d.pod)
	}
	return sets.List(keys)
}

// Overhead tells whether a pod comes and goes with its node, as a DaemonSet's or a static one does.
func Overhead(pod *corev1.Pod) bool {
	return podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod)
}
