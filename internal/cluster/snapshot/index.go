package snapshot

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An index holds the objects of one kind.
type index struct {
	all                 []client.Object
	byKey               map[client.ObjectKey]client.Object
	byNode, byNamespace map[string][]client.Object
	// byLabel is by key and then value. A key is indexed when it is first selected by.
	byLabel map[string]map[string][]client.Object
	// unusable are in none of the above.
	unusable []Unusable
}

func newIndex(objects []client.Object) *index {
	s := &index{all: objects, byKey: lo.KeyBy(objects, client.ObjectKeyFromObject), byNode: map[string][]client.Object{},
		byNamespace: lo.GroupBy(objects, client.Object.GetNamespace), byLabel: map[string]map[string][]client.Object{}}
	for _, object := range objects {
		if pod, ok := object.(*corev1.Pod); ok {
			s.byNode[pod.Spec.NodeName] = append(s.byNode[pod.Spec.NodeName], pod)
		}
	}
	return s
}

// narrowest returns the fewest objects that an index gives for the options. They still have to be matched.
func (s *index) narrowest(o *client.ListOptions) []client.Object {
	candidates := lo.Ternary(o.Namespace == "", s.all, s.byNamespace[o.Namespace])
	if o.LabelSelector == nil {
		return candidates
	}
	requirements, _ := o.LabelSelector.Requirements()
	for _, requirement := range requirements {
		key := requirement.Key()
		value, exact := o.LabelSelector.RequiresExactMatch(key)
		if exact && s.byLabel[key] == nil {
			s.byLabel[key] = lo.GroupBy(s.all, func(object client.Object) string { return object.GetLabels()[key] })
		}
		if labelled := s.byLabel[key][value]; exact && len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	return candidates
}
