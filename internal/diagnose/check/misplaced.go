package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const Misplaced Code = "Misplaced"

var misplacedRule = rule{pool: misplacedInPool, class: misplacedInClass, docs: docs{Misplaced: "Labels, taints or annotations are where Karpenter does not look"}}

const (
	labelsPath        = "spec.template.metadata.labels"
	taintsPath        = "spec.template.spec.taints"
	startupTaintsPath = "spec.template.spec.startupTaints"
	ownLabelsPath     = "metadata.labels"
	lastAppliedField  = "metadata.annotations[" + corev1.LastAppliedConfigAnnotation + "]"
)

var (
	// homes maps the names that people give these blocks, in lower case and without separators, to where they belong.
	homes = map[string]string{
		"labels": labelsPath, "label": labelsPath, "nodelabels": labelsPath,
		"taints": taintsPath, "taint": taintsPath, "nodetaints": taintsPath, "registerwithtaints": taintsPath,
		"startuptaints": startupTaintsPath, "startuptaint": startupTaintsPath,
	}

	// Under these, keys are the user's own words or the server's.
	freeForm = []string{"annotations", "tags", "limits", "status", "managedFields"}

	// toolLabel matches what Helm, Argo CD, Flux and their like put on every object that they manage.
	toolLabel = regexp.MustCompile(`^(app|chart|release|heritage)$|^([^/]+\.)?(app\.kubernetes\.io|applyset\.kubernetes\.io|helm\.sh|` +
		`argoproj\.io|fluxcd\.io|k14s\.io|carvel\.dev|cattle\.io|crossplane\.io|kro\.run|kluctl\.io|skaffold\.dev|spinnaker\.io|` +
		`kyverno\.io|velero\.io|pulumi\.com|tanka\.dev|k8slens\.dev|kops\.k8s\.io)/|^k8slens-`)
)

func misplacedInPool(p *poolPass) []Finding {
	template := &p.pool.Spec.Template
	return slices.Concat(nodeAnnotations(p.pool), ownLabels(p.pool.Labels, template), lastApplied(p.pool, nodePoolKind, template))
}

func misplacedInClass(p *classPass) []Finding { return lastApplied(p.class, nodeClassKind, nil) }

// Placement finds labels and taints that will not reach a node, in a NodePool or EC2NodeClass as it was written.
// The API server prunes them, so NodePool and NodeClass can find them only in the last-applied annotation.
func Placement(object map[string]any) []Finding {
	kind, _ := object["kind"].(string)
	return lo.Map(misplacedBlocks(object, kind, ""), func(b block, _ int) Finding {
		return Finding{
			Severity: Error, Code: Misplaced, Field: b.path,
			Problem: fmt.Sprintf("%s is not where Karpenter looks, so nothing in it reaches a node.", b.path),
			Fix:     b.fix(kind),
		}
	})
}

// block is a set of labels or taints at the wrong path.
type block struct {
	path, home string
	content    any
}

func (b block) fix(kind string) string {
	if kind == nodeClassKind {
		return "Move it to the NodePool's " + b.home + "."
	}
	return "Move it to " + b.home + "."
}

func misplacedBlocks(value any, kind, path string) []block {
	var blocks []block
	if items, ok := value.([]any); ok {
		for i, item := range items {
			blocks = append(blocks, misplacedBlocks(item, kind, fmt.Sprintf("%s[%d]", path, i))...)
		}
	}
	fields, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		child := strings.TrimPrefix(path+"."+key, ".")
		home, isBlock := homes[text.Fold(key)]
		switch {
		case slices.Contains(freeForm, key), child == ownLabelsPath, child == home && kind != nodeClassKind:
		case child == "spec.kubelet.registerWithTaints": // a real kubelet setting, which upstream validates
		case !isBlock:
			blocks = append(blocks, misplacedBlocks(fields[key], kind, child)...)
		case fields[key] != nil:
			blocks = append(blocks, block{child, home, fields[key]})
		}
	}
	return blocks
}

// lastApplied finds the blocks that the API server pruned from what kubectl last applied. template is nil for a class.
func lastApplied(object metav1.Object, kind string, template *karpv1.NodeClaimTemplate) []Finding {
	var findings []Finding
	var applied map[string]any
	if json.Unmarshal([]byte(object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &applied) != nil {
		return nil
	}
	for _, b := range misplacedBlocks(applied, kind, "") {
		if template == nil || !b.declaredIn(template) {
			findings = append(findings, Finding{
				Severity: Error, Code: Misplaced, Field: lastAppliedField,
				Problem: fmt.Sprintf("The manifest last applied had %s, which the API server dropped, so nothing in it reaches a node.", b.path),
				Fix:     b.fix(kind), Patch: b.patchInto(template),
			})
		}
	}
	return findings
}

// patchInto adds the block's labels or taints to a pool's template. It returns "" for a class, or for another shape.
func (b block) patchInto(template *karpv1.NodeClaimTemplate) string {
	if template == nil {
		return ""
	}
	content := lo.Must(json.Marshal(b.content))
	var labels map[string]string
	if b.home == labelsPath && json.Unmarshal(content, &labels) == nil {
		return patchLabels(template, labels)
	}
	var taints []corev1.Taint
	if b.home != labelsPath && json.Unmarshal(content, &taints) == nil {
		declared := lo.Ternary(b.home == taintsPath, template.Spec.Taints, template.Spec.StartupTaints)
		return patch(set(b.home, lo.UniqBy(slices.Concat(declared, taints), func(t corev1.Taint) string { return t.Key + ":" + string(t.Effect) })))
	}
	return ""
}

// patchLabels sets the template's whole metadata, which may not exist yet.
func patchLabels(template *karpv1.NodeClaimTemplate, labels map[string]string) string {
	return patch(set("spec.template.metadata", karpv1.ObjectMeta{Labels: lo.Assign(template.Labels, labels), Annotations: template.Annotations}))
}

// declaredIn reports whether the block's keys have since been put in the right place, by a patch that left the
// annotation as it was.
func (b block) declaredIn(template *karpv1.NodeClaimTemplate) bool {
	switch content := b.content.(type) {
	case map[string]any:
		return b.home == labelsPath && lo.Every(lo.Keys(template.Labels), lo.Keys(content))
	case []any:
		taints := slices.Concat(template.Spec.Taints, template.Spec.StartupTaints)
		return lo.EveryBy(content, func(item any) bool {
			fields, _ := item.(map[string]any)
			key, _, _ := unstructured.NestedString(fields, "key")
			return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
		})
	}
	return false
}

// ownLabels is a note, because a label may be meant for the NodePool object itself.
func ownLabels(labels map[string]string, template *karpv1.NodeClaimTemplate) []Finding {
	keys := lo.Filter(slices.Sorted(maps.Keys(labels)), func(key string, _ int) bool {
		_, onNodes := template.Labels[key]
		required := slices.ContainsFunc(template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key })
		return !onNodes && !required && !toolLabel.MatchString(key) && ourKey(key) == ""
	})
	if len(keys) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Note, Code: Misplaced, Field: ownLabelsPath + "[" + keys[0] + "]",
		Problem: fmt.Sprintf("metadata.labels has %s, which labels the NodePool itself and never its nodes.",
			quotedList(lo.Map(keys, func(key string, _ int) string { return key + "=" + labels[key] }))),
		Fix:   "If it is meant for nodes, move it to " + labelsPath + ".",
		Patch: patchLabels(template, lo.PickByKeys(labels, keys)),
	}}
}

// nodeAnnotations finds those of Karpenter's annotations that are on the pool, though it reads them only on nodes.
func nodeAnnotations(pool *karpv1.NodePool) []Finding {
	const key = karpv1.DoNotDisruptAnnotationKey
	if pool.Annotations[key] != "true" || pool.Spec.Template.Annotations[key] != "" {
		return nil
	}
	return []Finding{{
		Severity: Error, Code: Misplaced, Field: annotationField(key),
		Problem: fmt.Sprintf("%s is on the NodePool itself, where it protects no node.", annotationField(key)),
		Fix:     fmt.Sprintf(`Remove it, and add {nodes: "0"} to spec.disruption.budgets. In %s it would cover only new nodes.`, templateAnnotationsPath),
		Patch:   patch(unset(annotationField(key)), set(budgetsPath, append(slices.Clone(pool.Spec.Disruption.Budgets), karpv1.Budget{Nodes: "0"}))),
	}}
}
