package manifest

import (
	"encoding/json"
	"maps"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// unpack asks kubectl's decoder whether n is a list, and of what. To that, any object with items is one, and an item
// that names no type has the list's.
func unpack(n *Node) (items []*Node, isList bool) {
	written := n.Field("items")
	// One of Karpenter's objects with no item is kept, so that its stray field is reported.
	if written == nil || len(written.Items) == 0 && isKarpenters(n) && n.Field("spec") != nil {
		return nil, false
	}
	// The decoder goes by types alone, and to leave out the rest keeps nested lists cheap.
	typeOf := func(n *Node, _ int) map[string]any {
		return map[string]any{"apiVersion": n.Field("apiVersion").Text(), "kind": n.Field("kind").Text()}
	}
	outline := typeOf(n, 0)
	outline["items"] = lo.Map(written.Items, typeOf)
	decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(lo.Must(json.Marshal(outline)), nil, nil)
	list, isList := decoded.(*unstructured.UnstructuredList)
	if err != nil || !isList {
		return nil, false
	}
	return lo.Map(written.Items, func(item *Node, i int) *Node {
		typed := *item
		if kind := list.Items[i].GetKind(); item.Fields != nil && kind != item.Field("kind").Text() {
			typed.Fields = maps.Clone(item.Fields)
			typed.Fields["kind"] = &Node{Line: item.Line, Scalar: kind}
			typed.Fields["apiVersion"] = &Node{Line: item.Line, Scalar: list.Items[i].GetAPIVersion()}
		}
		return &typed
	}), true
}
