package snapshot

import (
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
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
	// stored is set for pools and classes: see [Snapshot.Stored].
	stored []map[string]any
	// err is why the kind could not be read. Then there is nothing else.
	err error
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
func (s *index) narrowest(o *client.ListOptions) ([]client.Object, error) {
	if _, ofEvents := lo.FirstOrEmpty(s.all).(*corev1.Event); o.FieldSelector != nil && len(s.all) > 0 && !ofEvents {
		node, ok := o.FieldSelector.RequiresExactMatch(NodeNameField)
		if !ok {
			return nil, fmt.Errorf("cannot select by %s, only by %s", o.FieldSelector, NodeNameField)
		}
		return s.byNode[node], nil
	}
	candidates := lo.Ternary(o.Namespace == "", s.all, s.byNamespace[o.Namespace])
	if o.LabelSelector == nil {
		return candidates, nil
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
	return candidates, nil
}

func matches(object client.Object, o *client.ListOptions) bool {
	if e, isEvent := object.(*corev1.Event); isEvent && o.FieldSelector != nil &&
		!o.FieldSelector.Matches(fields.Set{"reason": e.Reason, "involvedObject.kind": e.InvolvedObject.Kind, "involvedObject.name": e.InvolvedObject.Name}) {
		return false
	}
	return (o.Namespace == "" || object.GetNamespace() == o.Namespace) && (o.LabelSelector == nil || o.LabelSelector.Matches(labels.Set(object.GetLabels())))
}
