package plan

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// ownerDoubts speak of those of the pools and classes that the garbage collector may delete after the change, as it
// does an object none of whose owners exists. An owner can be of any kind, and a plan reads only a few.
func (s *scenario) ownerDoubts(objects ...diagnose.Object) []Reason {
	var doubts []Reason
	for _, object := range objects {
		owners := s.after.find(object).GetOwnerReferences()
		if len(owners) == 0 || slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return s.surelyStays(owner, object) }) {
			continue
		}
		consequence := "pool, and all its nodes at once"
		if object.Kind == diagnose.KindClass {
			consequence = "class, and no node of it can be launched or replaced"
		}
		doubts = append(doubts, Reason{Object: object, Field: "metadata.ownerReferences", Action: Unknown, Message: fmt.Sprintf(
			"The plan cannot confirm that an owner in metadata.ownerReferences will exist, with that UID. If none does, the garbage collector deletes the %s.", consequence)})
	}
	return doubts
}

// surelyStays takes an owner that the object has today to exist: the garbage collector would have acted on it otherwise.
func (s *scenario) surelyStays(owner metav1.OwnerReference, of diagnose.Object) bool {
	named := diagnose.Object{Kind: owner.Kind, Name: owner.Name}
	if uid := s.today.find(named).GetUID(); uid != "" && uid == owner.UID {
		return !s.edits[named].deletes()
	}
	return slices.ContainsFunc(s.today.find(of).GetOwnerReferences(), func(today metav1.OwnerReference) bool {
		return today.UID == owner.UID && today.Kind == owner.Kind && today.Name == owner.Name && today.APIVersion == owner.APIVersion
	})
}

// find returns a blank object unless it has that pool or class.
func (c configuration) find(object diagnose.Object) client.Object {
	if pool := c.pools[object.Name]; pool != nil && object.Kind == diagnose.KindPool {
		return pool
	}
	if class := c.classes[object.Name]; class != nil && object.Kind == diagnose.KindClass {
		return class
	}
	return blank(object.Kind)
}
