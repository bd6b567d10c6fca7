package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// A StatefulSet with one waiting pod may have more to make, and a fix for that pod must find room for them too. So an
// attempt plays each such set as if it were scaled up from the pods that it has.

// incompleteSets needs readWorkloads.
func (f *fleet) incompleteSets(ctx context.Context) map[diagnose.Object]Revision {
	waiting := lo.Filter(f.podsByNode[""], func(pod *corev1.Pod, _ int) bool { return podutils.IsOwnedByStatefulSet(pod) && podutils.IsActive(pod) })
	if len(waiting) == 0 {
		return nil
	}
	members := lo.GroupBy(lo.Must(snapshot.All[corev1.Pod](ctx, f.snapshot)), func(pod *corev1.Pod) diagnose.Object { return workloadOf(pod, 0) })
	incomplete := map[diagnose.Object]Revision{}
	for _, object := range lo.Uniq(lo.Map(waiting, workloadOf)) {
		// Who may not list them loses only this.
		if live, _, _ := f.liveOf(ctx, object, &appsv1.StatefulSet{}); live != nil {
			if reached := workloads.SoFar(live.(*appsv1.StatefulSet), members[object]); reached != nil {
				incomplete[object] = Revision{Live: reached, After: live}
			}
		}
	}
	return incomplete
}

func (a *Attempts) withIncomplete(revisions []Revision) []Revision {
	all := lo.Assign(a.incomplete)
	for _, r := range revisions {
		object := objectOf(r.After)
		all[object] = Revision{Live: cmp.Or(a.incomplete[object].Live, r.Live), After: r.After}
	}
	return slices.SortedFunc(slices.Values(lo.Values(all)), func(x, y Revision) int { return cmp.Compare(objectOf(x.After).String(), objectOf(y.After).String()) })
}
