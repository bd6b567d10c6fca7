package plan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// remedyTime bounds the rehearsals of all of a plan's fixes together. Past it, the plan has no more of them.
	remedyTime = 10 * time.Second
	// mostUndone is how many of an edit's fields are tried one by one.
	mostUndone = 4
)

// Remedy is another version of one pool or class, with which the whole change has been rehearsed again.
type Remedy struct {
	diagnose.Object
	// Fields are those that differ from the change as it is.
	Fields []string `json:"fields"`
	// Placed counts the stranded pods that then have a place, and Freed the nodes that are no longer stalled.
	Placed  int    `json:"placed"`
	Freed   int    `json:"freed"`
	Message string `json:"message"`
}

// A remedySearch tries amendments on top of a change.
type remedySearch struct {
	*scenario
	cluster  Cluster
	input    played
	verdicts []Node
	plan     *Plan
}

// remedies takes the judge's verdicts, and the plan that has been played from them.
func (s *scenario) remedies(ctx context.Context, cluster Cluster, input played, verdicts []Node, p *Plan) ([]Remedy, error) {
	limited, cancel := context.WithTimeout(ctx, remedyTime)
	defer cancel()
	r := &remedySearch{s, cluster, input, verdicts, p}
	var found []Remedy
	for _, object := range r.suspects() {
		for _, way := range []func(context.Context, diagnose.Object) (*Remedy, error){r.undoing, r.raisingLimits} {
			remedy, err := way(limited, object)
			if errors.Is(err, context.DeadlineExceeded) {
				return found, ctx.Err()
			} else if err != nil {
				return nil, err
			}
			if remedy != nil {
				found = append(found, *remedy)
				break
			}
		}
	}
	return found, nil
}

// suspects are the objects that strand a pod, and the pools whose limits stand in the way.
func (r *remedySearch) suspects() (objects []diagnose.Object) {
	for _, pod := range r.plan.StrandedPods {
		objects = append(objects, pod.CausedBy)
	}
	for _, name := range slices.Sorted(maps.Keys(r.after.pools)) {
		if pods, nodes := r.heldByLimits(diagnose.Pool(name)); len(pods)+len(nodes) > 0 {
			objects = append(objects, diagnose.Pool(name))
		}
	}
	return lo.Uniq(objects)
}

func (r *remedySearch) heldByLimits(pool diagnose.Object) (pods []StrandedPod, claims []string) {
	isLimit := func(source diagnose.Source) bool {
		return source.Object == pool && strings.HasPrefix(source.Field, "spec.limits")
	}
	for _, stall := range r.plan.Stalls {
		if isLimit(stall.Source) {
			claims = append(claims, stall.NodeClaims...)
		}
	}
	return lo.Filter(r.plan.StrandedPods, func(pod StrandedPod, _ int) bool { return slices.ContainsFunc(pod.conflict, isLimit) }), claims
}

// undoing looks for the one field of an edit that strands its pods, and failing that takes back all of them.
func (r *remedySearch) undoing(ctx context.Context, object diagnose.Object) (*Remedy, error) {
	e, pods := r.edits[object], lo.Filter(r.plan.StrandedPods, func(pod StrandedPod, _ int) bool { return pod.CausedBy == object })
	if e == nil || len(e.changes) == 0 || len(pods) == 0 {
		return nil, nil
	}
	likely := lo.Filter(e.changes, func(c specdiff.Change, _ int) bool { return !c.Under(noBearingOnPods...) })
	ways := lo.Chunk(lo.Slice(likely, 0, mostUndone), 1)
	if len(likely) > 1 {
		ways = append(ways, likely)
	}
	for _, undone := range ways {
		content := lo.Reduce(undone, func(content map[string]any, c specdiff.Change, _ int) map[string]any { return c.Undo(content) }, e.content)
		remedy, err := r.try(ctx, content, pods, nil)
		if err != nil {
			return nil, err
		}
		if remedy != nil {
			remedy.Fields = lo.Map(undone, func(c specdiff.Change, _ int) string { return c.Field() })
			remedy.Message = fmt.Sprintf("Take back the edit of %s in %s. %s", text.Series(remedy.Fields, mostUndone, "and"), object, remedy.Message)
			return remedy, nil
		}
	}
	return nil, nil
}

// raisingLimits tries what the pool would grow to with no limits, and then room for one more node, as a roll needs.
func (r *remedySearch) raisingLimits(ctx context.Context, object diagnose.Object) (*Remedy, error) {
	pods, claims := r.heldByLimits(object)
	if len(pods)+len(claims) == 0 {
		return nil, nil
	}
	content := runtime.DeepCopyJSON(lo.CoalesceMapOrEmpty(lo.FromPtr(r.edits[object]).content, r.stored[object]))
	limits := r.after.pools[object.Name].Spec.Limits
	unstructured.RemoveNestedField(content, "spec", "limits")
	unlimited, err := r.with(ctx, content)
	if unlimited == nil {
		return nil, err
	}
	wanted, spare := unlimited.with.Used[object.Name], unlimited.largestNode(ctx, object.Name)
	for _, headroom := range []corev1.ResourceList{nil, spare} {
		var fields, words []string
		for _, name := range slices.Sorted(maps.Keys(limits)) {
			limit, needed := limits[name], wanted[name].DeepCopy()
			if needed.Add(headroom[name]); needed.Cmp(limit) > 0 {
				limit = roundedUp(name, needed)
				fields, words = append(fields, "spec.limits."+string(name)), append(words, fmt.Sprintf("spec.limits.%s to %s", name, &limit))
			}
			lo.Must0(unstructured.SetNestedField(content, limit.String(), "spec", "limits", string(name))) // Each step is a map, or missing.
		}
		if len(fields) == 0 {
			continue
		}
		if remedy, err := r.try(ctx, content, pods, claims); err != nil {
			return nil, err
		} else if remedy != nil {
			remedy.Fields, remedy.Message = fields, fmt.Sprintf("In %s, raise %s. %s", object, text.Series(words, len(words), "and"), remedy.Message)
			return remedy, nil
		}
	}
	return nil, nil
}

// try returns nil unless the pods get a place and the nodes are no longer stalled, and no other pod is stranded for it.
func (r *remedySearch) try(ctx context.Context, content map[string]any, pods []StrandedPod, claims []string) (*Remedy, error) {
	c, err := r.with(ctx, content)
	if c == nil {
		return nil, err
	}
	left := lo.CountValuesBy(r.plan.StrandedPods, func(pod StrandedPod) diagnose.Object { return pod.Workload })
	for _, pod := range pods {
		left[pod.Workload]--
	}
	stranded := c.chargedPods()
	for _, s := range stranded {
		workload := c.workloadOf(lo.ValueOr(c.turnedAway, s.Pod.UID, s.Pod))
		if left[workload]--; left[workload] < 0 {
			return nil, nil
		}
	}
	if slices.ContainsFunc(c.chargedStalls(), func(s rehearsal.Stall) bool { return s.Until.IsZero() && lo.Some(s.NodeClaims, claims) }) {
		return nil, nil
	}
	remedy := &Remedy{Object: identify(content), Placed: len(r.plan.StrandedPods) - len(stranded), Freed: len(claims)}
	var gains []string
	if remedy.Placed > 0 {
		gains = append(gains, "places "+text.Count(remedy.Placed, "stranded pod"))
	}
	if remedy.Freed > 0 {
		gains = append(gains, "frees "+text.Count(remedy.Freed, "stalled node"))
	}
	remedy.Message = fmt.Sprintf("Rehearsed with the rest of the change, that %s.", strings.Join(gains, " and "))
	return remedy, nil
}

// with plays the change with one object stored as content. It returns nil if that would be refused, or did not finish.
func (r *remedySearch) with(ctx context.Context, content map[string]any) (*comparison, error) {
	admitted := admission.Admit(ctx, content, r.stored[identify(content)])
	if len(admitted.Refusals) > 0 {
		return nil, nil
	}
	instead, err := r.newEdit(admitted.Object)
	if err != nil {
		return nil, err
	}
	// Of two edits of one object, the later counts.
	alternative := r.newScenario(r.to, r.to, append(lo.Values(r.edits), instead))
	judged, err := alternative.judge(ctx, r.claimsOf(instead))
	if err != nil {
		return nil, err
	}
	byClaim := lo.KeyBy(judged, func(node Node) string { return node.NodeClaim })
	c, err := alternative.newComparison(ctx, r.cluster, r.input, lo.Map(r.verdicts, func(node Node, _ int) Node { return lo.ValueOr(byClaim, node.NodeClaim, node) }))
	if err == nil && !c.changesNothing() {
		err = c.runWithCronJobs(ctx)
	}
	if err != nil || len(c.with.Unfinished) > 0 {
		return nil, err
	}
	return c, nil
}
