package snapshot

import (
	"errors"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Unusable is an object that the API server holds, and on which Karpenter's code fails. A snapshot leaves it out, so
// that it does not take the rest of its kind with it.
type Unusable struct {
	Kind, Namespace, Name string
	Cause                 error
	object                runtime.Object
}

// String is a sentence without its full stop.
func (u Unusable) String() string {
	return fmt.Sprintf("%s %s is not one that Karpenter can use: %v", u.Kind, strings.TrimPrefix(u.Namespace+"/"+u.Name, "/"), u.Cause)
}

// Decode fills in an object from JSON text, as the controller does. It fails for an object that is unusable.
func Decode(content map[string]any, into client.Object) error {
	encoded, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, into); err != nil {
		return err
	}
	return faultOf(into)
}

func faultOf(object client.Object) error {
	switch object := object.(type) {
	case *policyv1.PodDisruptionBudget:
		// The API server keeps a selector that was stored before it checked their values.
		if _, err := metav1.LabelSelectorAsSelector(object.Spec.Selector); err != nil {
			return fmt.Errorf("its selector does not parse: %w", err)
		}
	case *karpv1.NodePool:
		// Only a pool that was stored under an older CRD can lack it. Upstream then panics.
		if object.Spec.Template.Spec.NodeClassRef == nil {
			return errors.New("it has no nodeClassRef")
		}
	case *awsv1.EC2NodeClass:
		// The CRD lets this through, and upstream exits the process on it.
		if lo.SomeBy(object.Spec.AMISelectorTerms, func(term awsv1.AMISelectorTerm) bool { return strings.Count(term.Alias, "@") > 1 }) {
			return errors.New("its alias has more than one @")
		}
	}
	return nil
}

func indexUsable(objects []client.Object) *index {
	var unusable []Unusable
	usable := newIndex(lo.Filter(objects, func(object client.Object, _ int) bool {
		fault := faultOf(object)
		if fault != nil {
			unusable = append(unusable, Unusable{KindOf(object).Kind, object.GetNamespace(), object.GetName(), fault, object})
		}
		return fault == nil
	}))
	usable.unusable = unusable
	return usable
}

// Unusable returns what was left out of the examples' kinds. It is empty for a kind that has not been read.
func (s *Snapshot) Unusable(examples ...runtime.Object) []Unusable {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.FlatMap(examples, func(example runtime.Object, _ int) []Unusable { return lo.FromPtr(s.kinds[KindOf(example)]).unusable })
}

func indexStored(kind schema.GroupVersionKind, stored []map[string]any) *index {
	var unusable []Unusable
	usable := newIndex(lo.FilterMap(stored, func(content map[string]any, _ int) (client.Object, bool) {
		object, written := lo.Must(scheme.Scheme.New(kind)).(client.Object), unstructured.Unstructured{Object: content}
		fault := Decode(content, object)
		if fault != nil {
			unusable = append(unusable, Unusable{kind.Kind, written.GetNamespace(), written.GetName(), fault, &written})
		}
		return object, fault == nil
	}))
	usable.unusable, usable.stored = unusable, stored
	return usable
}
