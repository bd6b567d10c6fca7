package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A remedy is a proposed fix. Its edits are made on copies.
type remedy struct {
	text string
	// worded is set if the text already says in which workload the pod's edit is made.
	worded bool
	pod    func(*corev1.Pod)
	pools  map[string]func(*karpv1.NodePool)
	class  func(*awsv1.EC2NodeClass)
	// others are patches to any other kind of object.
	others   []diagnose.Patch
	creates  []diagnose.Creation
	settings map[string]string
	// replaces is the class that a remedy with no edits asks to have changed, if that replaces its nodes.
	replaces *diagnose.Object

	// givesUp defaults to loosens for an edit of the pod, and to widens for any other.
	givesUp Harm
	// likely marks the repair of an evident mistake.
	likely bool
	// onlyIf is set for a change that takes away what a workload is for, and is the condition on which that is no loss.
	// Such a remedy is never more than advice, and is given only if there is no other.
	onlyIf string
	// needsOwnPool is set if the change reaches other workloads, which a pool for this one would spare.
	needsOwnPool bool
	// unrehearsable says why a rehearsal could not show that it works.
	unrehearsable string
	raisesLimit   bool
	// alongside keeps the constraint's next remedy on offer too. Otherwise that is only a fallback.
	alongside bool

	// lifts is the constraint that proposed it, and partial is set if others remain.
	lifts   *constraint
	partial bool
}

func (r remedy) harm() Harm {
	switch {
	case r.givesUp > 0 || r.likely:
		return r.givesUp
	case r.pod != nil:
		return loosens
	}
	return widens
}

func (r remedy) whyUnrehearsable() string {
	if r.pod == nil && r.pools == nil && r.class == nil && len(r.others)+len(r.creates)+len(r.settings) == 0 {
		return cmp.Or(r.unrehearsable, needsAChoice)
	}
	return r.unrehearsable
}

// isResignation is true of advice such as to wait, or to run fewer pods.
func (r remedy) isResignation() bool {
	return !r.likely && r.harm() >= lastResort && r.whyUnrehearsable() != ""
}

// candidate has all but the patches.
func (r remedy) candidate() Candidate {
	c := Candidate{Text: r.text, Creates: r.creates, Settings: r.settings, Rehashes: r.replaces, GivesUp: r.harm(), Corrects: r.likely, RaisesLimit: r.raisesLimit}
	if reason := r.whyUnrehearsable(); reason != "" {
		c.Unrehearsed, c.unproven = notRehearsed(reason), reason == onlyABelief
	} else if r.partial {
		c.Unrehearsed = notRehearsed("it is not enough alone")
	}
	return c
}

func (p *problem) candidates(ctx context.Context, f *finding) []Candidate {
	return lo.Map(p.remedies(ctx, f), func(r remedy, _ int) Candidate {
		if p.cluster.CombineFixes {
			r = p.completed(ctx, r, mostSteps)
		}
		c := r.candidate()
		c.Patches = p.patches(r)
		return c
	})
}

// remedies returns those that hold up, starting with the constraints that are easiest to change.
func (p *problem) remedies(ctx context.Context, f *finding) []remedy {
	var sound, costly []remedy
	remaining := slices.Concat(f.remaining, p.assumed)
	for _, c := range slices.Backward(p.constraints) {
		if f.ways[c] == nil || c.remedies == nil || p.stopped(ctx) {
			continue
		}
		for _, r := range f.despiteShortage(c, c.remedies(f.ways[c])) {
			if r.lifts, r.partial = c, len(f.remaining) > 0; r.pod != nil && !r.worded && r.onlyIf == "" {
				r.text = p.inWorkload(r.text)
			}
			if r.onlyIf != "" {
				costly = append(costly, r)
			} else if p.works(ctx, r, remaining) {
				if sound = append(sound, r); !r.alongside {
					break
				}
			}
		}
	}
	if p.wantsOwnPool(slices.Concat(sound, costly)) {
		if r, possible := p.ownPool(ctx); possible {
			sound = append(sound, r)
		}
	}
	if slices.ContainsFunc(sound, func(r remedy) bool { return !r.isResignation() }) {
		return sound
	}
	slices.SortStableFunc(costly, func(a, b remedy) int { return cmp.Compare(a.harm(), b.harm()) })
	if r, found := lo.Find(costly, func(r remedy) bool { return p.works(ctx, r, remaining) }); found {
		sound = append(sound, remedy{text: fmt.Sprintf("Only if %s: %s", r.onlyIf, lowerFirst(r.text)), givesUp: lastResort + 1, unrehearsable: givesUpPurpose, lifts: r.lifts, partial: r.partial})
	}
	return sound
}

// wantsOwnPool is false where a mistake is to be corrected, since a new pool would only accommodate that.
func (p *problem) wantsOwnPool(proposed []remedy) bool {
	return !slices.ContainsFunc(proposed, func(r remedy) bool { return r.likely }) &&
		(slices.ContainsFunc(proposed, func(r remedy) bool { return r.needsOwnPool }) || p.lacksAccelerator())
}

// works makes a remedy's edits on copies. They must be valid, take no running pod's place away, and get this pod a node
// once the remaining conflicts are lifted. No other change can be made here: for those it is enough that the scheduler
// found a node with the constraint lifted.
func (p *problem) works(ctx context.Context, r remedy, remaining constraints) bool {
	if r.pod == nil && r.pools == nil {
		return true
	}
	if p.stopped(ctx) {
		return false
	}
	pod, pools := edited(p.pod, r.pod), p.editedPools(r)
	if r.pod != nil && !p.withinLimitRanges(ctx, pod) {
		return false
	}
	for i, old := range p.pools {
		if changed := pools[i]; changed != old && (changed.oversized != nil || !validPool(ctx, changed.NodePool) || p.displaces(ctx, old, changed)) {
			return false
		}
	}
	problems := p.problems(pod, pools)
	if len(remaining) > 0 {
		return slices.ContainsFunc(problems, func(again *problem) bool {
			return again.pool.Name == p.pool.Name && again.load(ctx) && again.passes(ctx, again.constraints.unlike(remaining))
		})
	}
	if _, fits := p.firstTaker(ctx, problems); fits {
		return true
	}
	// A pod that must be beside another can only go to a node that exists.
	return len(podspec.AffinityTerms(pod)) > 0 && p.existingNode(ctx, pod, "") != nil
}

func (p *problem) editedPools(r remedy) []*pool {
	return lo.Map(p.pools, func(old *pool, _ int) *pool {
		if edit := r.pools[old.Name]; edit != nil {
			return p.newPool(edited(old.NodePool, edit), old.class, old.used)
		}
		return old
	})
}

// validPool adds, to Karpenter's own validation, the rules of its CRD that an edit of ours could break.
func validPool(ctx context.Context, nodePool *karpv1.NodePool) bool {
	return nodePool.RuntimeValidate(ctx) == nil && lo.EveryBy(nodePool.Spec.Template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Operator != corev1.NodeSelectorOpIn || len(r.Values) >= max(1, lo.FromPtr(r.MinValues))
	})
}

// displaces reports whether a pod that runs in a pool could not return to it after an edit.
func (q *inquiry) displaces(ctx context.Context, before, after *pool) bool {
	if equality.Semantic.DeepEqual(before.Spec.Template, after.Spec.Template) {
		return false
	}
	suits := func(p *pool, pod *corev1.Pod) bool {
		return slices.ContainsFunc(podspec.Alternatives(pod), func(wants scheduling.Requirements) bool {
			return p.offers.IsCompatible(wants, scheduling.AllowUndefinedWellKnownLabels)
		})
	}
	return slices.ContainsFunc(q.nodes, func(node *state.StateNode) bool {
		return node.Labels()[karpv1.NodePoolLabelKey] == before.Name &&
			slices.ContainsFunc(q.podsOn(ctx, node), func(pod *corev1.Pod) bool { return !suits(after, pod) && suits(before, pod) })
	})
}

func (p *problem) patches(r remedy) []diagnose.Patch {
	var patches []diagnose.Patch
	add := func(object diagnose.Object, before, after client.Object) {
		patches = append(patches, p.patch(object, before, after))
	}
	if r.pod != nil {
		add(diagnose.Pod(p.pod), p.pod, edited(p.pod, r.pod))
	}
	for _, target := range p.pools {
		if edit := r.pools[target.Name]; edit != nil {
			add(target.object(), target.NodePool, edited(target.NodePool, edit))
		}
	}
	if r.class != nil {
		add(p.pool.classObject(), p.pool.class, edited(p.pool.class, r.class))
	}
	return append(patches, r.others...)
}

func (q *inquiry) patch(object diagnose.Object, before, after client.Object) diagnose.Patch {
	merge, err := client.MergeFrom(before).Data(after)
	q.fail(err)
	return diagnose.Patch{Object: object, Merge: merge}
}

func edited[T interface{ DeepCopy() T }](original T, edit func(T)) T {
	changed := original.DeepCopy()
	if edit != nil {
		edit(changed)
	}
	return changed
}

func (p *problem) editPool(edit func(*karpv1.NodePool)) map[string]func(*karpv1.NodePool) {
	return map[string]func(*karpv1.NodePool){p.pool.Name: edit}
}
