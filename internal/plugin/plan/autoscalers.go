package plan

import (
	"context"
	"strings"
	"sync"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// autoscalers are by the workload that each scales.
type autoscalers map[diagnose.Object]*autoscalingv2.HorizontalPodAutoscaler

func (a autoscalers) add(object client.Object) {
	hpa := object.(*autoscalingv2.HorizontalPodAutoscaler)
	a[diagnose.Object{Kind: hpa.Spec.ScaleTargetRef.Kind, Namespace: hpa.Namespace, Name: hpa.Spec.ScaleTargetRef.Name}] = hpa
}

// blankAutoscaler takes every version, since the target and the bounds are the same in each.
func blankAutoscaler(content map[string]any) client.Object {
	if version, _ := content["apiVersion"].(string); content["kind"] == kindAutoscaler && strings.HasPrefix(version, "autoscaling/") {
		return &autoscalingv2.HorizontalPodAutoscaler{}
	}
	return nil
}

// withLiveAutoscalers returns the input's even with an error.
func (f *fleet) withLiveAutoscalers(ctx context.Context, written autoscalers) (autoscalers, error) {
	live, err := snapshot.All[autoscalingv2.HorizontalPodAutoscaler](ctx, f.snapshot)
	all := autoscalers{}
	for _, hpa := range live {
		all.add(hpa)
	}
	return lo.Assign(all, written), err
}

// autoscale gives the input's workloads the replicas at which their autoscalers leave them, and adds the live
// workloads for which the input has only an autoscaler.
func (f *fleet) autoscale(ctx context.Context, input map[diagnose.Object]*workload, written autoscalers) {
	all := sync.OnceValues(func() (autoscalers, error) { return f.withLiveAutoscalers(ctx, written) })
	for _, w := range input {
		if _, counted := workloads.Replicas(w.written); !counted {
			continue
		}
		hpas, err := all()
		for i, outcome := range w.outcomes {
			var note string
			if w.outcomes[i], note = workloads.Autoscaled(w.live, w.written, outcome, hpas[w.Object]); note != "" && i == 0 {
				w.notes = append(w.notes, note)
			}
		}
		today, _ := workloads.Replicas(w.live)
		if after, _ := workloads.Replicas(w.outcomes[0]); err != nil && after < today && hpas[w.Object] == nil {
			w.notes = append(w.notes, "HorizontalPodAutoscalers cannot be listed, so none is taken to raise its replicas again.")
		}
	}
	for target, hpa := range written {
		blank := map[string]client.Object{"Deployment": &appsv1.Deployment{}, "StatefulSet": &appsv1.StatefulSet{}}[target.Kind]
		if blank == nil || input[target] != nil {
			continue
		}
		// Only a DaemonSet's read can fail.
		if live, _, _ := f.liveOf(ctx, target, blank.DeepCopyObject().(client.Object)); live != nil {
			settled, _ := workloads.Autoscaled(live, blank, live, hpa)
			input[target] = &workload{Object: target, live: live, outcomes: []client.Object{settled}}
		}
	}
}
