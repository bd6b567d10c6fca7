package upstream_test

import (
	"reflect"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/upstream"
)

// A field that upstream adds would otherwise vanish from every copy, in silence.
func TestACopyOfAnInstanceTypeHasEveryField(t *testing.T) {
	g, original := NewWithT(t), &cloudprovider.InstanceType{}
	var private []string
	for field, value := range reflect.ValueOf(original).Elem().Fields() {
		if !field.IsExported() {
			private = append(private, field.Name)
			continue
		}
		fill(value)
		g.Expect(value.IsZero()).To(BeFalse(), "fill cannot set %s", field.Name)
	}
	g.Expect(upstream.CopyInstanceType(original)).To(Equal(original))
	// The first two are a cache. The overlay decorator sets the third on copies of its own.
	g.Expect(private).To(ConsistOf("once", "allocatableOfferings", "capacityOverlayApplied"), "decide whether a copy needs the new field")
}

func fill(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString("set")
	case reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
	case reflect.Struct:
		fill(value.Field(0))
	}
}
