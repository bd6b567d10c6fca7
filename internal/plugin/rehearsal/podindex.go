package rehearsal

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
)

// podIndex has every pod that ever was, or will be.
type podIndex struct {
	byUID       map[types.UID]*pod
	byNamespace map[string][]*pod
	// byLabel is by namespace and key, and then by value. A key is indexed when it is first selected by.
	byLabel map[string]map[string]map[string][]*pod
	sizes   map[room]corev1.ResourceList
}

func newPodIndex() podIndex {
	return podIndex{map[types.UID]*pod{}, map[string][]*pod{}, map[string]map[string]map[string][]*pod{}, map[room]corev1.ResourceList{}}
}

func (x podIndex) add(p *pod) {
	x.byUID[p.uid], x.byNamespace[p.Namespace] = p, append(x.byNamespace[p.Namespace], p)
	for key, byValue := range x.byLabel[p.Namespace] {
		byValue[p.Labels[key]] = append(byValue[p.Labels[key]], p)
	}
}

// selected also returns pods that do not exist.
func (x podIndex) selected(namespace string, selector labels.Selector) []*pod {
	candidates := x.byNamespace[namespace]
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if values := r.ValuesUnsorted(); len(values) == 1 && slices.Contains([]selection.Operator{selection.Equals, selection.In}, r.Operator()) {
			if labelled := x.labelled(namespace, r.Key())[values[0]]; len(labelled) < len(candidates) {
				candidates = labelled
			}
		}
	}
	return lo.Filter(candidates, func(p *pod, _ int) bool { return selector.Matches(labels.Set(p.Labels)) })
}

func (x podIndex) labelled(namespace, key string) map[string][]*pod {
	if x.byLabel[namespace] == nil {
		x.byLabel[namespace] = map[string]map[string][]*pod{}
	}
	if x.byLabel[namespace][key] == nil {
		x.byLabel[namespace][key] = lo.GroupBy(x.byNamespace[namespace], func(p *pod) string { return p.Labels[key] })
	}
	return x.byLabel[namespace][key]
}
