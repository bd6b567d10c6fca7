package check

// This file is about the values of the annotations by which a pool opts in to packing, rollouts and max-age.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

// OptIns returns the findings about those values alone.
func OptIns(pool *karpv1.NodePool) []Finding {
	_, badPacking := apis.PacksCheapest(pool)
	_, badMode := apis.RolloutModeOf(pool)
	return slices.Concat(
		badChoice(pool, apis.PackingAnnotation, badPacking, "the pool is packed as Karpenter packs it", apis.Cheapest),
		badChoice(pool, apis.RolloutAnnotation, badMode, "drifted nodes are replaced in Karpenter's own way, and nothing halts a bad roll", string(apis.Careful), string(apis.ByZone)),
		badMaxAge(pool))
}

// badChoice patches in the value that was meant. If none is near, the patch removes the annotation, which changes nothing.
func badChoice(pool *karpv1.NodePool, key string, err error, effect string, choices ...string) []Finding {
	if err == nil {
		return nil
	}
	value := pool.Annotations[key]
	finding := Finding{
		Severity: Error, Code: Annotation, Field: annotationField(key), Patch: patch(unset(annotationField(key))),
		Problem: fmt.Sprintf("Annotation %s is %s, which has no effect: %s.", key, text.Quote(value), effect),
		Fix:     fmt.Sprintf("Remove it, or write %s.", strings.Join(choices, " or ")),
	}
	if meant := text.Nearest(text.Fold(strings.TrimSpace(value)), choices); meant != "" {
		finding.Fix, finding.Patch = fmt.Sprintf("Write %s.", meant), patch(set(finding.Field, meant))
	}
	return []Finding{finding}
}

func badMaxAge(pool *karpv1.NodePool) []Finding {
	if _, err := apis.MaxAgeOf(pool); err == nil {
		return nil
	}
	value, field := pool.Annotations[apis.MaxAgeAnnotation], annotationField(apis.MaxAgeAnnotation)
	finding := Finding{
		Severity: Error, Code: Annotation, Field: field, Patch: patch(unset(field)),
		Problem: fmt.Sprintf("Annotation %s is %s, so no node drifts for its age: it takes a time in h, m or s, of a minute or more.", apis.MaxAgeAnnotation, text.Quote(value)),
		Fix:     "Remove it, or write a time in hours, such as 720h.",
	}
	if meant := meantAge(value); meant > 0 {
		finding.Fix = fmt.Sprintf("Write %s. Nodes that are older then drift at once.", spell(meant))
		finding.Patch = patch(set(field, spell(meant)))
	}
	return []Finding{finding}
}

// meantAge reads days and weeks, and forgives spaces and capitals, but for an M that may be months. It returns 0 if in doubt.
func meantAge(value string) time.Duration {
	value = strings.ToLower(strings.ReplaceAll(value, " ", ""))
	unit := strings.TrimLeft(value, "0123456789")
	count, err := strconv.ParseUint(strings.TrimSuffix(value, unit), 10, 12)
	hours := map[string]time.Duration{"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168}
	if err != nil {
		return 0
	}
	return time.Duration(count) * hours[strings.TrimSuffix(unit, "s")] * time.Hour
}

// spell writes a time as a user would: 720h, and not 720h0m0s.
func spell(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
