package workloads

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// object is as JSON decodes it.
type object = map[string]any

const (
	// RecordAnnotation holds a Record in a snapshot, which lacks what one is made from.
	RecordAnnotation = "plumbline/record"
	// restartedAt is what `kubectl rollout restart` puts in a template.
	restartedAt = "kubectl.kubernetes.io/restartedAt"
)

// Record is what the cluster shows of an object's last manifest. Applying another removes what only the last one has.
type Record struct {
	// Spec is nil if nothing shows.
	Spec object `json:"spec,omitempty"`
	// Sure is set if the writer is known to remove such fields, as kubectl apply, server-side apply and Helm do.
	Sure bool `json:"sure,omitempty"`
}

// RecordOf reads kubectl's annotation, or else the fields that the object's author owns alone.
func RecordOf(live client.Object) (record Record) {
	if json.Unmarshal([]byte(live.GetAnnotations()[RecordAnnotation]), &record) == nil {
		return record
	}
	entries := live.GetManagedFields()
	author := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return isAuthor(entry) && removes(entry) })
	if author < 0 {
		if json.Unmarshal([]byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &record) == nil {
			return Record{Spec: record.Spec, Sure: true}
		}
		if author = slices.IndexFunc(entries, isAuthor); author < 0 {
			return Record{}
		}
	}
	fields := lo.Map(entries, func(entry metav1.ManagedFieldsEntry, _ int) (set object) {
		_ = json.Unmarshal(lo.Must(json.Marshal(entry.FieldsV1)), &set) // An entry without fields owns nothing.
		return set
	})
	mine := at(fields[author], "f:spec")
	spec, _ := owned(snapshot.Content(live)["spec"], mine, under(slices.Delete(fields, author, author+1), "f:spec"))
	return Record{Spec: at(spec), Sure: removes(entries[author])}
}

// isAuthor tells the writer of a whole manifest by a field that every one has, and that nobody edits.
func isAuthor(entry metav1.ManagedFieldsEntry) bool {
	return apis.Owns(entry, "spec", "selector") || apis.Owns(entry, "spec", "template", "spec", "restartPolicy") ||
		apis.Owns(entry, "spec", "jobTemplate", "spec", "template", "spec", "restartPolicy")
}

func removes(entry metav1.ManagedFieldsEntry) bool {
	return entry.Operation == metav1.ManagedFieldsOperationApply || strings.Contains(strings.ToLower(entry.Manager), "helm")
}

// owned returns the part of a value that is in one set of managed fields, and in none of the others.
func owned(value any, mine object, theirs []object) (any, bool) {
	if len(mine) == 0 {
		return value, mine != nil && len(theirs) == 0
	}
	if items, isList := value.([]any); isList {
		var part []any
		for _, item := range items {
			if name, key := keyOf(item, mine); key != nil {
				if fields, some := owned(item, at(mine, name), under(theirs, name)); some {
					part = append(part, lo.Assign(at(fields), key))
				}
			}
		}
		return part, len(part) > 0
	}
	part := object{}
	for name, field := range at(value) {
		if field, some := owned(field, at(mine, "f:"+name), under(theirs, "f:"+name)); some {
			part[name] = field
		}
	}
	return part, len(part) > 0
}

// keyOf finds a list's item among managed fields, where its name is as k:{"name":"web"}.
func keyOf(item any, fields object) (string, object) {
	for name := range fields {
		var key object
		if encoded, keyed := strings.CutPrefix(name, "k:"); keyed && json.Unmarshal([]byte(encoded), &key) == nil &&
			reflect.DeepEqual(key, lo.PickByKeys(at(item), lo.Keys(key))) {
			return name, key
		}
	}
	return "", nil
}

func under(sets []object, name string) []object {
	return lo.FilterMap(sets, func(set object, _ int) (object, bool) { return at(set, name), at(set, name) != nil })
}

// at returns the map at a path, or nil.
func at(value any, path ...string) object {
	for _, name := range path {
		parent, _ := value.(object)
		value = parent[name]
	}
	found, _ := value.(object)
	return found
}

// Apply returns what a live object may become, likeliest first. written is the manifest, decoded.
func Apply(manifest object, written, live client.Object) []client.Object {
	switch live.(type) {
	case nil:
		return []client.Object{written}
	case *corev1.Pod:
		// Nothing that an apply may change in a pod bears on its place.
		return []client.Object{live}
	}
	record := RecordOf(live)
	if record.Sure {
		return []client.Object{merge(record.Spec, manifest, written, live)}
	}
	// The tool is not known, so it may remove all that the manifest leaves out, or nothing. None resets a count.
	last := maps.Clone(record.Spec)
	if last == nil {
		last = unrestarted(live)
	}
	delete(last, "replicas")
	return []client.Object{merge(last, manifest, written, live), merge(nil, manifest, written, live)}
}

// unrestarted is an object's spec as it was before any `kubectl rollout restart`.
func unrestarted(live client.Object) object {
	spec := at(snapshot.Content(live), "spec")
	if unstructured.RemoveNestedField(spec, "template", "metadata", "annotations", restartedAt); len(at(spec, "template", "metadata", "annotations")) == 0 {
		unstructured.RemoveNestedField(spec, "template", "metadata", "annotations")
	}
	return spec
}

// merge is kubectl apply's for a built-in kind. Where that fails, as over a list that repeats a key, the manifest stands alone.
func merge(last, manifest object, written, live client.Object) client.Object {
	content := snapshot.Content(live)
	spec, err := mergeSpecs(live, last, at(manifest, "spec"), at(content, "spec"))
	content["spec"] = spec
	merged := reflect.New(reflect.TypeOf(live).Elem()).Interface().(client.Object)
	if err != nil || snapshot.Decode(content, merged) != nil {
		return written
	}
	// Helm owns the default too, and yet does not remove it.
	if job, isJob := merged.(*batchv1.Job); isJob && job.Spec.Completions == nil {
		job.Spec.Completions = live.(*batchv1.Job).Spec.Completions
	}
	return merged
}

func mergeSpecs(example client.Object, last, written, live object) (object, error) {
	schema, err := strategicpatch.NewPatchMetaFromStruct(example)
	if err != nil {
		return nil, err
	}
	// What was decoded from JSON always encodes.
	encode := func(spec object) []byte { return lo.Must(json.Marshal(object{"spec": lo.CoalesceMapOrEmpty(spec)})) }
	patch, err := strategicpatch.CreateThreeWayMergePatch(encode(last), encode(written), encode(live), schema, true)
	if err != nil {
		return nil, err
	}
	patched, err := strategicpatch.StrategicMergePatchUsingLookupPatchMeta(encode(live), patch, schema)
	if err != nil {
		return nil, err
	}
	var merged object
	err = json.Unmarshal(patched, &merged)
	return at(merged, "spec"), err
}

// Equivalents returns the likely manifests that leave a live workload's template as it is.
func Equivalents(live client.Object) []client.Object {
	equivalents := []client.Object{live}
	for _, spec := range []object{RecordOf(live).Spec, unrestarted(live)} {
		manifest, written := object{"spec": spec}, reflect.New(reflect.TypeOf(live).Elem()).Interface().(client.Object)
		if spec != nil && snapshot.Decode(manifest, written) == nil && !SameTemplate(written, live) && SameTemplate(Apply(manifest, written, live)[0], live) {
			equivalents = append(equivalents, written)
		}
	}
	return equivalents
}

// Hook tells how a tool treats a manifest that is not simply applied. One that is skipped is for a test, a rollback or
// an uninstall. One that is recreated is deleted first, so that any of its fields may change.
func Hook(written client.Object) (skipped, recreated bool) {
	annotations := written.GetAnnotations()
	if hooks := annotations["helm.sh/hook"]; hooks != "" {
		runs := strings.Contains(hooks, "-install") || strings.Contains(hooks, "-upgrade")
		return !runs, runs
	}
	if hooks := annotations["argocd.argoproj.io/hook"]; hooks != "" {
		runs := slices.ContainsFunc(strings.Split(hooks, ","), func(hook string) bool { return strings.HasSuffix(hook, "Sync") })
		return !runs, runs
	}
	return false, false
}
