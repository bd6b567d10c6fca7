package holds

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A lift takes away one thing that could hold a node.
type lift struct {
	// cause is what holds the node, if the lift turns out to free it.
	cause nodecause.Reason
	// advice is the lift as a fix, and cost is what that gives up. What has no advice may be named, and is never offered.
	advice, cost string
	harm         harm
	choice       Choice
	apply        func(*draft)
	// narrow is for a lift that goes further than anyone should. From the step that it made possible, it returns lesser
	// ones, the least first.
	narrow func(Step) []lift
}

// harm puts lifts in order, the mildest first.
type harm int

const (
	// outage is a shortage, a broken pool or a wait, which may end by itself.
	outage harm = iota
	podPreference
	allPreferences
	// poolSetting is a weight, a limit, minValues or a policy.
	poolSetting
	// mistake is an edit of a pool that its own pods cannot live with. To take it back comes before any change to them.
	mistake
	controllerGate
	otherSizes
	otherFamilies
	podSelector
	// reshaping replaces nodes that are doing no wrong.
	reshaping
	// guarantee is a required term or spread, which protects the workload.
	guarantee
	// immovable is what no edit changes, such as the zone of a volume.
	immovable
	// purpose is what the workload or the cluster is for. Nearly every node has some such hold, so it is named last.
	purpose
)

// Choice is a saving that only the owner can weigh. It is never the first fix, nor part of the waste.
type Choice string

// The choices.
const (
	Spot  Choice = "Spot"
	Arm64 Choice = "Arm64"
)

func harmOf(lifts []lift) harm {
	return lo.Max(lo.Map(lifts, func(l lift, _ int) harm { return l.harm }))
}

func offered(lifts []lift) bool {
	return len(lifts) > 0 && lo.EveryBy(lifts, func(l lift) bool { return l.advice != "" })
}

// A draft gathers the edits of some lifts, on copies of the objects.
type draft struct {
	// podsOf is nil in a draft of a fix, where one pod stands for its workload.
	podsOf        map[podspec.Ref][]*corev1.Pod
	examples      map[podspec.Ref]*corev1.Pod
	before, after []client.Object
	index         map[client.Object]int

	ignorePreferences, spotToSpot, noDaemons, inStock bool
}

func newDraft(podsOf map[podspec.Ref][]*corev1.Pod, lifts []lift) *draft {
	d := &draft{podsOf: podsOf, examples: map[podspec.Ref]*corev1.Pod{}, index: map[client.Object]int{}}
	for _, l := range lifts {
		l.apply(d)
	}
	return d
}

// edit returns the draft's copy of an object.
func edit[T client.Object](d *draft, object T) T {
	if !lo.HasKey(d.index, client.Object(object)) {
		d.index[object] = len(d.after)
		d.before, d.after = append(d.before, object), append(d.after, object.DeepCopyObject().(T))
	}
	return d.after[d.index[object]].(T)
}

// editWorkload edits a pod and its replicas, since their terms bear on each other.
func (d *draft) editWorkload(pod *corev1.Pod, change func(*corev1.Pod)) {
	workload := podspec.Workload(pod)
	if d.examples[workload] == nil {
		d.examples[workload] = pod
	}
	for _, replica := range lo.CoalesceSliceOrEmpty(d.podsOf[workload], []*corev1.Pod{d.examples[workload]}) {
		change(edit(d, replica))
	}
}

// suppose also returns ctx with the controller's settings as the draft has them.
func (d *draft) suppose(ctx context.Context) (context.Context, rehearsal.Supposition) {
	what, settings := rehearsal.Supposition{NoDaemons: d.noDaemons, InStock: d.inStock}, *options.FromContext(ctx)
	for _, object := range d.after {
		switch object := object.(type) {
		case *karpv1.NodePool:
			what.Pools = append(what.Pools, object)
		case *corev1.Pod:
			what.Pods = append(what.Pods, object)
		case *corev1.Node:
			what.Nodes = append(what.Nodes, object)
		}
	}
	if d.ignorePreferences {
		settings.PreferencePolicy = options.PreferencePolicyIgnore
	}
	settings.FeatureGates.SpotToSpotConsolidation = settings.FeatureGates.SpotToSpotConsolidation || d.spotToSpot
	return options.ToContext(ctx, &settings), what
}

const (
	preferenceVariable = "PREFERENCE_POLICY"
	spotGate           = "SpotToSpotConsolidation"
)

// fixOf returns the one fix that makes all the lifts.
func fixOf(lifts []lift) diagnose.Fix {
	d := newDraft(nil, lifts)
	fix := diagnose.Fix{Text: wordsOf(lifts), Settings: map[string]string{}}
	for i, before := range d.before {
		after := d.after[i]
		if pod, isPod := before.(*corev1.Pod); isPod {
			before, after = asTemplate(pod), asTemplate(after.(*corev1.Pod))
		}
		// Both are typed objects, which always marshal.
		merge := lo.Must(client.MergeFrom(before).Data(after))
		fix.Patches = append(fix.Patches, diagnose.Patch{Kind: snapshot.KindOf(before).Kind, Namespace: before.GetNamespace(), Name: before.GetName(), Merge: merge})
	}
	if d.ignorePreferences {
		fix.Settings[preferenceVariable] = string(options.PreferencePolicyIgnore)
	}
	if d.spotToSpot {
		fix.Settings[running.GatesVariable] = spotGate + "=true"
	}
	return fix
}

func wordsOf(lifts []lift) string {
	advice, costs := lo.Map(lifts, func(l lift, _ int) string { return l.advice }), lo.Map(lifts, func(l lift, _ int) string { return l.cost })
	return strings.Join(lo.Compact(lo.Uniq(append(advice, costs...))), " ")
}

// asTemplate takes out of a pod's selectors what the API server has merged into them for its matchLabelKeys. A patch
// repeats the terms that it keeps, and those values belong to one revision.
func asTemplate(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	unmerge := func(selector *metav1.LabelSelector, keys []string) {
		if selector != nil {
			selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return slices.Contains(keys, r.Key) })
		}
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		unmerge(spread.LabelSelector, spread.MatchLabelKeys)
	}
	for _, terms := range podTermsOf(pod) {
		for _, term := range terms.all() {
			unmerge(term.LabelSelector, slices.Concat(term.MatchLabelKeys, term.MismatchLabelKeys))
		}
	}
	return pod
}
