package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
)

// cheaperWays plans each alternative in full, so a node counts as spared only if nothing else replaces it.
func (s *scenario) cheaperWays(ctx context.Context, cluster Cluster, others played, edits []*edit, nodes []Node) ([]Cheaper, error) {
	var ways []Cheaper
	for _, e := range edits {
		if idle := lo.Filter(e.hashed, func(c specdiff.Change, _ int) bool { return c.OnlyWhitespace() || c.OnlyEmptiness() }); len(idle) > 0 {
			content := lo.Reduce(idle, func(content map[string]any, c specdiff.Change, _ int) map[string]any { return c.Undo(content) }, e.content)
			spared, err := s.spared(ctx, cluster, others, s.to, edits, content, nodes)
			if err != nil {
				return nil, err
			}
			what := strings.Join(lo.Map(idle, func(c specdiff.Change, _ int) string { return c.String() }), ", and ")
			ways = append(ways, Cheaper{Object: e.Object, Spared: spared, Message: fmt.Sprintf("%s. Left as it is in the cluster, it would spare %s.", what, text.Count(spared, "node"))})
		}
		if e.Kind == diagnose.KindPool && len(e.hashed) > 0 && syncMode(s.after.pools[e.Name], s.to) != apis.InPlace {
			content, gates := runtime.DeepCopyJSON(e.content), s.to
			lo.Must0(unstructured.SetNestedField(content, string(apis.InPlace), "metadata", "annotations", apis.TemplateSyncAnnotation))
			gates.TemplateSync = true
			spared, err := s.spared(ctx, cluster, others, gates, edits, content, nodes)
			if err != nil {
				return nil, err
			}
			ways = append(ways, Cheaper{Object: e.Object, Spared: spared, Message: fmt.Sprintf("%s %s: %s, %d would be edited instead.",
				lo.Ternary(s.to.TemplateSync, "With", "Under Plumbline's controller, with"), apis.TemplateSyncAnnotation, apis.InPlace, spared)})
		}
	}
	return lo.Filter(ways, func(way Cheaper, _ int) bool { return way.Spared > 0 }), nil
}

// spared counts the nodes to replace that would stay, were one object stored as content.
// It is 0 if an edit in place would then leave a pod's successor with nowhere to go.
func (s *scenario) spared(ctx context.Context, cluster Cluster, others played, gates settings.Gates, edits []*edit, content map[string]any, nodes []Node) (int, error) {
	instead, err := s.newEdit(content)
	if err != nil {
		return 0, err
	}
	// Of two edits of one object, the later counts.
	alternative := s.newScenario(gates, gates, append(slices.Clone(edits), instead))
	judged, err := alternative.judge(ctx, s.claimsOf(instead))
	if err != nil {
		return 0, err
	}
	byClaim := lo.KeyBy(judged, func(node Node) string { return node.NodeClaim })
	spared, after := 0, slices.Clone(nodes)
	for i, node := range nodes {
		// An edit that the plan makes anyway is not this way's doing.
		if node.Action == Edit {
			after[i].Action = Keep
		}
		if otherwise, found := byClaim[node.NodeClaim]; found && node.Action == Replace && !otherwise.Action.Loses() && len(s.others.doubts(otherwise)) == 0 {
			spared, after[i] = spared+1, otherwise
		}
	}
	if spared == 0 {
		return 0, nil
	}
	c, err := alternative.newComparison(ctx, cluster, others, after)
	if err != nil || len(c.turnedAway) == 0 {
		return spared, err
	}
	if err := c.run(ctx); err != nil {
		return 0, err
	}
	if len(c.with.Unfinished) > 0 || slices.ContainsFunc(c.with.Stranded, func(pod rehearsal.Stranded) bool { return c.turnedAway[pod.Pod.UID] != nil }) {
		return 0, nil
	}
	return spared, nil
}
