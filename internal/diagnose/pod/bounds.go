package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A run of Karpenter's scheduler cannot be interrupted. So the size of its input is limited, which keeps each run
// short, and the deadline is checked between runs. docs/causes.md states these figures.
const (
	// mostValues is more than EC2 has instance types.
	mostValues    = 2000
	mostEntries   = 200
	mostZonePairs = 1000
	// longestAnalysis is for callers whose context has no earlier deadline.
	longestAnalysis = 30 * time.Second
)

// A limitError ends the work on one pod. Unlike other errors it is an answer, and the Explainer stays usable.
type limitError string

func (e limitError) Error() string { return string(e) }

const errTooSlow = limitError("the analysis took over 30s")

// stopped reports whether the inquiry has failed or run out of time. Each slow step asks before it starts.
func (q *inquiry) stopped(ctx context.Context) bool {
	q.fail(ctx.Err())
	if q.timeLeft() <= 0 {
		q.fail(errTooSlow)
	}
	return q.err != nil
}

func (q *inquiry) timeLeft() time.Duration {
	return longestAnalysis - q.cluster.Stopwatch.Since(q.began)
}

func checkCount(object diagnose.Object, count int, what string, limit int) error {
	if count <= limit {
		return nil
	}
	return limitError(fmt.Sprintf("%s %s has %d %s, and the limit is %d", object.Kind, object.Name, count, what, limit))
}

// checkSize limits every list and map in a part of an object. Lists with the same field name count together.
func checkSize(object diagnose.Object, part any) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(part)
	if err != nil {
		return err
	}
	sizes := map[string]int{}
	measure("", content, sizes)
	for _, field := range sortedKeys(sizes) {
		limit := mostEntries
		if field == "values" || field == "ports" {
			limit = mostValues
		}
		err = cmp.Or(checkCount(object, sizes[field], field, limit), err)
	}
	return err
}

func measure(field string, value any, sizes map[string]int) {
	switch value := value.(type) {
	case []any:
		sizes[field] += len(value)
		for _, item := range value {
			measure("", item, sizes)
		}
	case map[string]any:
		sizes[field] = max(sizes[field], len(value))
		for name, item := range value {
			measure(name, item, sizes)
		}
	}
}

// checkPodSize passes over what scheduling does not read, such as a long environment.
func checkPodSize(object diagnose.Object, pod *corev1.Pod) error {
	spec := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
		TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints, Volumes: podspec.ClaimVolumes(pod),
		Resources: &corev1.ResourceRequirements{Requests: resources.Ceiling(pod).Requests}}
	for _, container := range containersOf(pod) {
		spec.Containers = append(spec.Containers, corev1.Container{Ports: container.Ports})
	}
	return checkSize(object, &spec)
}

// withinLimits fails the inquiry if the pod or one of its volumes is too large.
func (q *inquiry) withinLimits(ctx context.Context) bool {
	if q.fail(checkPodSize(diagnose.Pod(q.pod), q.pod)); q.stopped(ctx) {
		return false
	}
	for _, v := range q.volumes(ctx) {
		object, _, terms := v.topology()
		q.fail(checkSize(object, &corev1.NodeSelector{NodeSelectorTerms: terms}))
	}
	q.volumeAlternatives(ctx, q.client, q.pod)
	return q.err == nil
}

// volumeAlternatives returns the ORed requirements of a pod's volumes. Karpenter multiplies out their terms, which can
// grow exponentially, so the volumes are added one at a time.
func (q *inquiry) volumeAlternatives(ctx context.Context, kube client.Client, pod *corev1.Pod) (needs []scheduling.Requirements) {
	partial := &corev1.Pod{ObjectMeta: pod.ObjectMeta}
	for _, volume := range podspec.ClaimVolumes(pod) {
		if q.stopped(ctx) {
			return nil
		}
		partial.Spec.Volumes = append(partial.Spec.Volumes, volume)
		var err error
		needs, err = scheduler.NewVolumeTopology(kube).GetRequirements(ctx, partial)
		q.fail(cmp.Or(err, checkCount(diagnose.Pod(pod), len(needs), "combinations of its volumes' terms", mostEntries)))
	}
	return needs
}

// checkZones limits the zones that a trial imagines, since a name that no subnet has may belong to any such ID.
func checkZones(object diagnose.Object, mentions []*scheduling.Requirement) error {
	values := map[string][]string{}
	for _, r := range mentions {
		if isZoneKey(r.Key) {
			values[r.Key] = slices.Concat(values[r.Key], r.Values())
		}
	}
	pairs := 1
	for _, ofKey := range values {
		pairs *= len(sorted(ofKey)) + 1
	}
	return checkCount(object, pairs, "pairs of a zone name and a zone ID to try", mostZonePairs)
}

func (q *inquiry) tooLarge(ctx context.Context) (Explanation, bool) {
	return Unknown(q.observed), !q.withinLimits(ctx)
}
