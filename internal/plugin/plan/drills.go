package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

// zoneNamed returns the name of a zone in which the cluster has a node or a subnet, given that name or its ID.
func (f *fleet) zoneNamed(written string) (string, error) {
	if written == "" {
		return "", nil
	}
	ids := zones.Map{}
	for _, class := range f.Classes {
		ids.LearnClass(class)
	}
	var names []string
	for _, node := range f.Nodes {
		ids.LearnLabels(node.Labels)
		names = append(names, node.Labels[corev1.LabelTopologyZone])
	}
	names = slices.Sorted(slices.Values(lo.Compact(lo.Union(names, lo.Keys(ids)))))
	if name, found := lo.Find(names, func(name string) bool { return name == written || ids[name] == written }); found {
		return name, nil
	}
	all := lo.Map(names, func(name string, _ int) string {
		if ids[name] == "" {
			return name
		}
		return fmt.Sprintf("%s (%s)", name, ids[name])
	})
	if len(all) == 0 {
		all = []string{"no node or subnet in any"}
	}
	return "", fmt.Errorf("--lose-zone: the cluster has no zone %s: it has %s", text.Quote(written), text.Series(all, len(all), "and"))
}

// scale returns the changed workloads with every Deployment and StatefulSet among them, at a multiple of the replicas
// that the input leaves it. Karpenter's own is left out: only its leader works, whatever the load.
func (f *fleet) scale(ctx context.Context, changed []*workload, factor float64, p *played) ([]*workload, error) {
	all := lo.KeyBy(changed, func(w *workload) diagnose.Object { return w.Object })
	for _, example := range []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}} {
		objects, err := f.snapshot.Everything(ctx, example)
		if err != nil {
			return nil, fmt.Errorf("--scale: %w", snapshot.ListError("Deployments and StatefulSets", err))
		}
		for _, object := range objects {
			if live := object.(client.Object); all[objectOf(live)] == nil && live.GetDeletionTimestamp() == nil {
				all[objectOf(live)] = &workload{Object: objectOf(live), live: live, outcomes: []client.Object{live}}
			}
		}
	}
	hpas, _ := f.withLiveAutoscalers(ctx, f.others.autoscalers)
	var capped []string
	for object, w := range all {
		if object.Kind != "Deployment" && object.Kind != "StatefulSet" || len(w.outcomes) == 0 ||
			slices.ContainsFunc(podspec.Template(w.outcomes[0]).Spec.Containers, isKarpenter) {
			continue
		}
		scaled := *w
		scaled.outcomes = []client.Object{workloads.Scaled(w.outcomes[0], factor)}
		all[object] = &scaled
		if count, _ := workloads.Replicas(scaled.outcomes[0]); hpas[object] != nil && count > int(hpas[object].Spec.MaxReplicas) {
			capped = append(capped, object.String())
		}
	}
	if slices.Sort(capped); len(capped) > 0 {
		p.notes = append(p.notes, fmt.Sprintf("--scale takes %s past the maxReplicas at which an autoscaler would stop.", text.List(capped, 3)))
	}
	return slices.SortedFunc(maps.Values(all), compareWorkloads), nil
}
