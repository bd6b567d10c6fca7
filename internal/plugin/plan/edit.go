package plan

import (
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
)

// An edit is what becomes of one pool or class.
type edit struct {
	diagnose.Object
	// content and typed are the object as it would be stored. They are nil for a deletion.
	content map[string]any
	typed   client.Object
	created bool
	// changes are to the spec and to Plumbline's annotations, and hashed are those of them that move the hash.
	changes, hashed []specdiff.Change
}

func (f *fleet) newEdit(content map[string]any) (*edit, error) {
	typed, err := decode(content)
	if err != nil {
		return nil, err
	}
	return newEdit(f.stored[identify(content)], content, typed), nil
}

// newEdit takes a nil before for a new object.
func newEdit(before, after map[string]any, typed client.Object) *edit {
	e := &edit{Object: identify(after), content: after, typed: typed, created: before == nil}
	if !e.created {
		e.changes = changesBetween(before, after)
		e.hashed = hashedAmong(specdiff.Compare(before, after, "spec"), before, after)
	}
	return e
}

func changesBetween(before, after map[string]any) []specdiff.Change {
	ours := lo.Filter(specdiff.Compare(before, after, "metadata", "annotations"), func(c specdiff.Change, _ int) bool {
		return strings.HasPrefix(lo.LastOrEmpty(c.Path), "plumbline/")
	})
	return append(ours, specdiff.Compare(before, after, "spec")...)
}

// hashedAmong asks upstream's hash about each change, so that it needs no list of fields. A change is to blame if the
// hash moves both when it alone is made, and when it alone is taken back: two can cancel out, as an alias and amiFamily do.
func hashedAmong(changes []specdiff.Change, before, after map[string]any) []specdiff.Change {
	from, to := hashOf(before), hashOf(after)
	if from == to {
		return nil
	}
	needed := lo.Filter(changes, func(c specdiff.Change, _ int) bool { return hashOf(c.Undo(after)) != to })
	sufficient := func(c specdiff.Change, _ int) bool { return hashOf(c.Apply(before)) != from }
	return lo.CoalesceSliceOrEmpty(lo.Filter(needed, sufficient), needed, lo.Filter(changes, sufficient), changes)
}

func hashOf(content map[string]any) string {
	switch typed, _ := decode(content); typed := typed.(type) {
	case *karpv1.NodePool:
		return typed.Hash()
	case *awsv1.EC2NodeClass:
		return typed.Hash(nil)
	}
	return ""
}

// touches tells whether the edit changes one of the fields. A nil edit changes none.
func (e *edit) touches(fields ...string) bool {
	return e != nil && lo.SomeBy(e.changes, func(c specdiff.Change) bool { return c.Under(fields...) })
}

func (e *edit) deletes() bool { return e != nil && e.typed == nil }

// describe reports false if nothing that counts is changed.
func (e *edit) describe() (ObjectChange, bool) {
	switch {
	case e.deletes():
		return ObjectChange{Object: e.Object, Operation: Deleted}, true
	case e.created:
		return ObjectChange{Object: e.Object, Operation: Created}, true
	}
	return ObjectChange{Object: e.Object, Operation: Updated, Fields: lo.Map(e.changes, func(c specdiff.Change, _ int) FieldChange {
		return FieldChange{Field: c.Field(), Message: c.String()}
	})}, len(e.changes) > 0
}

func blank(kind string) client.Object {
	if kind == diagnose.KindPool {
		return &karpv1.NodePool{}
	}
	return &awsv1.EC2NodeClass{}
}

// decode goes through JSON text, as the controller does. That decides how some fields hash.
func decode(content map[string]any) (client.Object, error) {
	object := blank(identify(content).Kind)
	if err := snapshot.Decode(content, object); err != nil {
		return nil, fmt.Errorf("%s is not one that Karpenter can decode: %w", identify(content), err)
	}
	return object, nil
}
