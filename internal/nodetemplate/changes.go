package nodetemplate

import (
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// ChangedFields names the fields of the pool's template that differ from what the claim has, such as
// "spec.template.metadata.labels.team". With no record it goes by the claim's own spec and metadata, and then it
// cannot see that an annotation was removed.
func ChangedFields(pool *karpv1.NodePool, claim *karpv1.NodeClaim) []string {
	current, err := recordOf(claim)
	if err != nil {
		current.Template = fields{
			Labels: launchLabels(pool, claim), Taints: claim.Spec.Taints,
			Annotations: lo.PickByKeys(claim.Annotations, lo.Keys(pool.Spec.Template.Annotations)),
		}
		if exact, ok := reconstruct(pool, claim); ok {
			current.Template = exact
		}
	}
	var names []string
	edited := changed(current.Template, fieldsOf(pool))
	for _, key := range edited.Labels {
		names = append(names, "spec.template.metadata.labels."+key)
	}
	for _, key := range edited.Annotations {
		names = append(names, "spec.template.metadata.annotations."+key)
	}
	for _, name := range edited.Taints {
		names = append(names, "spec.template.spec.taints["+name+"]")
	}
	for _, field := range fixedFieldsChanged(pool, claim) {
		names = append(names, "spec.template.spec."+field)
	}
	return names
}
