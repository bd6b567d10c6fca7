package plan_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
)

// item, in a path, stands for an item of a list.
const item = "[]"

// A leaf is a field of a spec that holds no others.
type leaf struct {
	kind string
	path []string
	of   reflect.Type
}

func (l leaf) String() string { return l.kind + " " + strings.Join(l.path, ".") }

// leaves are found by reflection, so a field that upstream adds is edited too.
var leaves = slices.Concat(leavesOf(diagnose.KindPool, reflect.TypeFor[karpv1.NodePoolSpec](), "spec"), leavesOf(diagnose.KindClass, reflect.TypeFor[awsv1.EC2NodeClassSpec](), "spec"))

func leavesOf(kind string, of reflect.Type, path ...string) []leaf {
	switch {
	case of.Kind() == reflect.Pointer:
		return leavesOf(kind, of.Elem(), path...)
	case of.Kind() == reflect.Slice:
		return leavesOf(kind, of.Elem(), append(slices.Clip(path), item)...)
	case of.Kind() != reflect.Struct || reflect.PointerTo(of).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return []leaf{{kind, path, of}}
	}
	var found []leaf
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		found = append(found, leavesOf(kind, field.Type, append(slices.Clip(path), lo.Compact([]string{name})...)...)...)
	}
	return found
}

func values(list string) []any { return parse("list: " + list)["list"].([]any) }

// samples are the values to try, by a field's name or else by its kind. The API server's rules weed out the rest.
var (
	samplesByName = map[string][]any{
		"id":      values(`[subnet-a1, subnet-a2, subnet-b1, subnet-d1, sg-1, sg-2, sg-3, ami-old, ami-new, ami-arm, cr-1, cr-2, pg-1]`),
		"name":    values(`[nodes, shared, "no*", "own-*", own-x86_64-1, main, other]`),
		"alias":   values(`[al2023@latest, al2023@v20250101, al2023@v20250201, bottlerocket@latest]`),
		"key":     values(`[team, tier, kubernetes.io/arch, beta.kubernetes.io/arch, topology.kubernetes.io/zone, karpenter.k8s.aws/instance-gpu-count]`),
		"values":  values(`[arm64, amd64, us-east-1a, us-east-1b, ml, "1"]`),
		"tags":    values(`[{cluster: prod}, {cluster: dev}, {cluster: "*"}, {tier: private}, {cluster: prod, tier: private}, {}]`),
		"kubelet": values(`[{maxPods: 20}, {maxPods: 30, podsPerCore: 2}, {}]`),
		"limits":  values(`[{cpu: 100}, {nodes: "9"}]`),
	}
	samplesByKind = map[reflect.Kind][]any{
		reflect.Map:    values(`[{team: ml}, {team: web, owner: me}, {}]`),
		reflect.Bool:   values(`[true, false]`),
		reflect.Int64:  values(`[0, 1, 2, 60, 125, 3000]`),
		reflect.Struct: values(`[1h, 60m, 720h, Never, 1024Gi, 1Ti, 30Gi, "2025-01-01T00:00:00Z"]`),
		reflect.String: values(`[a, "a\n", "", "5", 20%, "111111111111", "@daily", In, NotIn, Exists, DoesNotExist, Gt, NoSchedule, NoExecute, WhenEmpty, Drifted, Empty,
			enabled, disabled, optional, required, open, targeted, RAID0, gp3, io2, interface, efa-only, AL2023, Custom, /own/image]`),
	}
)

func (l leaf) samples() []any {
	kind := lo.Ternary(l.of.Kind() >= reflect.Int && l.of.Kind() <= reflect.Int64, reflect.Int64, l.of.Kind())
	return lo.ValueOr(samplesByName, lo.LastOrEmpty(lo.Without(l.path, item)), samplesByKind[kind])
}

// set returns within with a value at the path, or without the field if the value is nil. In a list it changes an item,
// puts a new one in its place, adds one, or drops one.
func set(random *rand.Rand, within any, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	if path[0] != item {
		fields, _ := within.(object)
		fields = lo.Assign(fields, object{path[0]: set(random, fields[path[0]], path[1:], value)})
		return lo.OmitBy(fields, func(_ string, v any) bool { return v == nil })
	}
	items, _ := within.([]any)
	items = slices.Clone(items)
	i := random.IntN(max(len(items), 1))
	switch choice := random.IntN(4); {
	case value == nil && len(items) > 0 && (choice < 2 || len(path) == 1):
		return slices.Delete(items, i, i+1)
	case choice == 0 || len(items) == 0:
		return append(items, set(random, nil, path[1:], value))
	default:
		items[i] = set(random, lo.Ternary(choice == 1, nil, items[i]), path[1:], value)
	}
	return items
}

// editLeaf makes one try at a change to the field. The result may be invalid, or no change.
func editLeaf(random *rand.Rand, manifest object, l leaf) object {
	samples := append(slices.Clone(l.samples()), nil)
	edited := set(random, manifest, l.path, samples[random.IntN(len(samples))]).(object)
	// These cannot be changed alone.
	switch spec := edited["spec"].(object); {
	case l.path[1] == "instanceProfile":
		delete(spec, "role")
	case l.path[1] == "amiSelectorTerms" && spec["amiFamily"] == nil && random.IntN(2) == 0:
		spec["amiFamily"] = "AL2023"
	}
	return edited
}

func editZoneIDs(random *rand.Rand, manifest object) object {
	choices := values(`[use1-az1, use1-az2, "use1-az2, USE1-AZ1", "use1-az1,use1-az6", use1-az6, us-east-1a, "", null]`)
	return set(random, manifest, []string{"metadata", "annotations", apis.ZoneIDsAnnotation}, choices[random.IntN(len(choices))]).(object)
}

// respell says the same in another way: lists in another order, other units, and defaults written out.
func respell(random *rand.Rand, manifest, defaulted object) object {
	var walk func(any) any
	walk = func(value any) any {
		switch value := value.(type) {
		case object:
			for _, key := range slices.Sorted(slices.Values(lo.Keys(value))) {
				value[key] = walk(value[key])
			}
		case []any:
			random.Shuffle(len(value), func(i, j int) { value[i], value[j] = value[j], value[i] })
			return lo.Map(value, func(v any, _ int) any { return walk(v) })
		case string:
			return lo.ValueOr(map[string]string{"1h": "60m", "720h": "43200m", "1024Gi": "1Ti"}, value, value)
		}
		return value
	}
	return walk(runtime.DeepCopyJSON(lo.Ternary(random.IntN(2) == 0, manifest, defaulted))).(object)
}
