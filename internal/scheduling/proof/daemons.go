package proof

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A daemon is a DaemonSet, for which the scheduler keeps room on a new node.
type daemon struct {
	*placement
	// requests is empty if the scheduler may leave the DaemonSet out.
	requests corev1.ResourceList
}

func readDaemons(ctx context.Context, from Sources) ([]daemon, error) {
	var list appsv1.DaemonSetList
	if err := from.Kube.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing DaemonSets: %w", err)
	}
	return lo.Map(list.Items, func(set appsv1.DaemonSet, _ int) daemon {
		pod, _ := podspec.ExpectedDaemonPod(&set, from.Cluster)
		return daemon{newPlacement(pod), lo.Ternary(podutils.HasDRARequirements(pod), nil, resources.RequestsForPods(pod))}
	}), nil
}

// lastTerm is the only one that is sure to be tried. The scheduler drops each earlier one, for the rest of the
// simulation, at the first type that does not meet it.
func (d daemon) lastTerm() scheduling.Requirements { return d.terms[len(d.terms)-1] }

func (d daemon) runsIn(p *pool) bool {
	return d.tolerates(p.Spec.Template.Spec.Taints) && p.labels.IsCompatible(d.lastTerm(), scheduling.AllowUndefinedWellKnownLabels)
}

// mayRunIn is false only if the scheduler keeps no room for it on any node of the pool.
func (d daemon) mayRunIn(p *pool) bool {
	return d.tolerates(p.Spec.Template.Spec.Taints) && slices.ContainsFunc(d.terms, func(term scheduling.Requirements) bool {
		return p.labels.IsCompatible(term, scheduling.AllowUndefinedWellKnownLabels)
	})
}

func overheadOn(it *cloudprovider.InstanceType, daemons []daemon) corev1.ResourceList {
	return resources.Merge(lo.FilterMap(daemons, func(d daemon, _ int) (corev1.ResourceList, bool) {
		return d.requests, it.Requirements.Intersects(d.lastTerm()) == nil
	})...)
}
