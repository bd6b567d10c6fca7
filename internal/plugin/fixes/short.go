package fixes

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
)

type requirement = karpv1.NodeSelectorRequirementWithMinValues

// operation is one of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// configurationCommand is a JSON patch where that is shorter. A merge patch repeats all of a pool's requirements to change one.
func (d *draft) configurationCommand(ctx context.Context, patch diagnose.Patch) string {
	whole, live := mergeCommand(patch), &karpv1.NodePool{}
	// Another patch of the pool could move the indexes.
	alone := lo.CountBy(d.fix.Patches, func(other diagnose.Patch) bool { return other.Object == patch.Object }) == 1
	after, only := onlyRequirements(patch.Merge)
	if patch.Kind != diagnose.KindPool || !alone || !only || d.picture.Get(ctx, client.ObjectKey{Name: patch.Name}, live) != nil {
		return whole
	}
	operations := requirementOperations(live.Spec.Template.Spec.Requirements, after)
	short := withJSON(kubectl("patch", patch.Object)+" --type json -p ", lo.Must(json.Marshal(operations)), "")
	return lo.Ternary(len(operations) > 0 && len(short) < len(whole), short, whole)
}

// onlyRequirements returns those that a merge patch sets, if it sets nothing else.
func onlyRequirements(merge json.RawMessage) (after []requirement, only bool) {
	for key := range strings.SplitSeq("spec.template.spec.requirements", ".") {
		var fields map[string]json.RawMessage
		if json.Unmarshal(merge, &fields) != nil || len(fields) != 1 {
			return nil, false
		}
		merge = fields[key]
	}
	err := json.Unmarshal(merge, &after)
	return after, err == nil
}

// requirementOperations tests the key at each index that it changes, so that it fails on a list that has been reordered.
// It returns none for a change that is more than edits and additions, or one removal.
func requirementOperations(before, after []requirement) (operations []operation) {
	const list = "/spec/template/spec/requirements/"
	for i, old := range before {
		if i < len(after) && reflect.DeepEqual(old, after[i]) {
			continue
		}
		path := fmt.Sprint(list, i)
		operations = append(operations, operation{"test", path + "/key", old.Key})
		switch {
		case len(after) < len(before) && reflect.DeepEqual(slices.Delete(slices.Clone(before), i, i+1), after):
			return append(operations, operation{Op: "remove", Path: path})
		case len(after) < len(before):
			return nil
		case old.Key == after[i].Key && old.Operator == after[i].Operator && reflect.DeepEqual(old.MinValues, after[i].MinValues) && len(after[i].Values) > 0:
			operations = append(operations, operation{"add", path + "/values", after[i].Values})
		default:
			operations = append(operations, operation{"replace", path, after[i]})
		}
	}
	for _, added := range after[len(before):] {
		operations = append(operations, operation{"add", list + "-", added})
	}
	return operations
}
