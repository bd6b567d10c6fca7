package nodetemplate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/upstream"
)

type (
	fields = apis.TemplateFields
	keys   = apis.TemplateKeys
)

func fieldsOf(pool *karpv1.NodePool) fields {
	template := pool.Spec.Template
	return fields{Labels: template.Labels, Annotations: template.Annotations, Taints: template.Spec.Taints}
}

func empty(k keys) bool {
	return len(k.Labels)+len(k.Annotations)+len(k.Taints) == 0
}

func union(k, other keys) keys {
	merge := func(a, b []string) []string { return sets.List(sets.New(a...).Insert(b...)) }
	return keys{Labels: merge(k.Labels, other.Labels), Annotations: merge(k.Annotations, other.Annotations), Taints: merge(k.Taints, other.Taints)}
}

// changed names every entry that was added, removed or given another value.
func changed(from, to fields) keys {
	return keys{
		Labels:      changedKeys(from.Labels, to.Labels),
		Annotations: changedKeys(from.Annotations, to.Annotations),
		Taints:      changedKeys(taintValues(from.Taints), taintValues(to.Taints)),
	}
}

func changedKeys(from, to map[string]string) []string {
	return slices.DeleteFunc(sets.List(sets.KeySet(from).Union(sets.KeySet(to))), func(key string) bool {
		before, was := from[key]
		after, is := to[key]
		return was == is && before == after
	})
}

// copyKeys makes target agree with source on the named keys, present or absent.
func copyKeys(target, source map[string]string, names []string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, target)
	for _, name := range names {
		if value, ok := source[name]; ok {
			result[name] = value
		} else {
			delete(result, name)
		}
	}
	return result
}

// copyTaints is copyKeys for taints. The others keep their order and their timestamps.
func copyTaints(target, source []corev1.Taint, names []string) []corev1.Taint {
	result := slices.Clone(target)
	for _, name := range names {
		if i := indexOfTaint(source, name); i >= 0 {
			result = setTaint(result, source[i])
		} else {
			result = slices.DeleteFunc(result, func(t corev1.Taint) bool { return taintName(t) == name })
		}
	}
	return result
}

// setTaint may reuse the slice, as append does.
func setTaint(taints []corev1.Taint, taint corev1.Taint) []corev1.Taint {
	if i := indexOfTaint(taints, taintName(taint)); i >= 0 {
		taints[i].Value = taint.Value
		return taints
	}
	return append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
}

func taintName(taint corev1.Taint) string {
	return taint.Key + ":" + string(taint.Effect)
}

func indexOfTaint(taints []corev1.Taint, name string) int {
	return slices.IndexFunc(taints, func(t corev1.Taint) bool { return taintName(t) == name })
}

func taintValues(taints []corev1.Taint) map[string]string {
	values := make(map[string]string, len(taints))
	for _, taint := range taints {
		values[taintName(taint)] = taint.Value
	}
	return values
}

// inKarpenterDomain covers karpenter.sh, karpenter.k8s.aws and their subdomains.
func inKarpenterDomain(key string) bool {
	domain := "." + karpv1.GetLabelDomain(key)
	for restricted := range karpv1.RestrictedLabelDomains {
		if strings.HasSuffix(domain, "."+restricted) {
			return true
		}
	}
	return false
}

// wellKnown tells whether a label describes the machine, or Karpenter's own view of it.
func wellKnown(key string) bool {
	_, alias := karpv1.NormalizedLabels[key]
	return alias || karpv1.WellKnownLabels.Has(key) || inKarpenterDomain(key)
}

// controllerOwned tells whether an annotation is one that a controller keeps for itself.
func controllerOwned(key string) bool {
	switch key {
	case apis.TemplateRecordAnnotation, apis.TemplateRevisionAnnotation, apis.ClassRecordAnnotation, OverdueAnnotation, CordonAnnotation:
		return true
	case karpv1.DoNotDisruptAnnotationKey, upstream.DoNotRepairAnnotation:
		return false
	}
	return inKarpenterDomain(key)
}

func constrains(requirements []karpv1.NodeSelectorRequirementWithMinValues, key string) bool {
	return slices.ContainsFunc(requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key })
}
