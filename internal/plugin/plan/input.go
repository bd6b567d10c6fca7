package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// Manifest is an object as its file has it.
type Manifest struct {
	File    string
	Line    int
	Content map[string]any
	// Whole is a workload's Content as it was written, if that has been cut down to the fields that a snapshot has.
	Whole map[string]any
	// source has the line of each field. It is nil if the object came from no file.
	source *manifest.Node
}

// ManifestsOf returns objects that were read as a plan takes them.
func ManifestsOf(objects []manifest.Object) []Manifest {
	return lo.Map(objects, func(object manifest.Object, _ int) Manifest {
		return Manifest{File: object.File, Line: object.Line, Content: object.Content(), source: object.Node}
	})
}

func (m Manifest) place() string { return fmt.Sprintf("%s:%d", m.File, m.Line) }

func (m Manifest) refusal(field, message string) Refusal {
	refusal := Refusal{Object: identify(m.Content), File: m.File, Line: m.Line, Field: field, Message: message}
	if m.source != nil {
		n, _ := m.source.Find(field)
		refusal.Line = n.Line
	}
	return refusal
}

// refusalOfKey is for a field whose path has the manifest's own keys, which may be stray lines of user data. It takes
// the message to give if the path can be printed, and the one to give if not.
func (m Manifest) refusalOfKey(path, quoted, unquoted string) Refusal {
	refusal := m.refusal(path, quoted)
	if m.source == nil {
		return refusal
	}
	if parent, whole := m.source.Printable(path, admission.IsFieldName); !whole {
		refusal.Field, refusal.Message = parent, unquoted+" "+manifest.NotQuoted
	}
	return refusal
}

// input is the change as the API server would take it.
type input struct {
	// outcomes has, for each object, the edits that applying it may come to, likeliest first.
	outcomes [][]*edit
	// doubts say, for an object with several outcomes, where they differ.
	doubts  map[diagnose.Object][]Reason
	refused []Refusal
	// named are all the pools and classes of the manifests, and unplanned the objects of other kinds.
	named, unplanned []diagnose.Object
}

// variant returns each object's nth outcome, or its last.
func (in input) variant(n int) []*edit {
	return lo.Map(in.outcomes, func(edits []*edit, _ int) *edit { return edits[min(n, len(edits)-1)] })
}

func (in input) variants() int {
	return max(1, lo.Max(lo.Map(in.outcomes, func(edits []*edit, _ int) int { return len(edits) })))
}

// doubtsAbout words the fields in which an object's outcomes differ.
func doubtsAbout(m Manifest, outcomes []*edit) []Reason {
	var reasons []Reason
	for _, other := range outcomes[1:] {
		for _, change := range changesBetween(outcomes[0].content, other.content) {
			message := "The manifest leaves out %s, and the cluster does not record whether applying it removes that. Write the field out, or set it to null."
			if _, written, _ := unstructured.NestedFieldNoCopy(m.Content, change.Path...); written {
				message = "Helm sets %s only if its manifest changes there, and the cluster does not show Helm's last manifest, since another writer has set the field."
			}
			reasons = append(reasons, Reason{Object: other.Object, Field: change.Field(), Action: Unknown, Message: fmt.Sprintf(message, change.Field())})
		}
	}
	return lo.Uniq(reasons)
}

// uncertainty words why a claim's fate differs between outcomes.
func (in input) uncertainty(claim *karpv1.NodeClaim) []Reason {
	return slices.Concat(in.doubts[diagnose.Pool(apis.PoolName(claim))], in.doubts[diagnose.Class(apis.ClassNamedBy(claim.Spec.NodeClassRef))])
}

func (f *fleet) readInput(ctx context.Context, change Change) (input, error) {
	in := input{doubts: map[diagnose.Object][]Reason{}}
	seen := map[diagnose.Object]Manifest{}
	for _, m := range change.Manifests {
		object := identify(m.Content)
		if earlier, twice := seen[object]; twice && object.Name != "" {
			if reflect.DeepEqual(earlier.Content, m.Content) {
				continue
			}
			return input{}, fmt.Errorf("%s is given twice, differently, at %s and at %s: pass only this cluster's files, or render them first", object, earlier.place(), m.place())
		}
		if seen[object] = m; object.Kind == kindOverlay {
			continue
		}
		if object.Kind != diagnose.KindPool && object.Kind != diagnose.KindClass && admission.SchemaOf(line.From(ctx), object.Kind) != nil {
			in.unplanned = append(in.unplanned, object)
			continue
		}
		outcomes, refused, err := f.outcomesOf(ctx, m)
		if err != nil {
			return input{}, fmt.Errorf("%s: %s: %w", m.place(), object, err)
		}
		if in.named, in.refused = append(in.named, object), append(in.refused, refused...); len(outcomes) > 0 {
			in.outcomes, in.doubts[object] = append(in.outcomes, outcomes), doubtsAbout(m, outcomes)
		}
	}
	for _, object := range lo.Uniq(change.Deletions) {
		if m, applied := seen[object]; applied {
			return input{}, fmt.Errorf("%s is both in %s and in --delete: give one", object, m.place())
		}
		// Workloads and overlays are read apart.
		if object.Namespace != "" || object.Kind == kindOverlay {
			continue
		}
		if !f.has(object) {
			return input{}, fmt.Errorf("--delete: the cluster has no %s %s that is Karpenter's", object.Kind, text.Quote(object.Name))
		}
		in.outcomes = append(in.outcomes, []*edit{{Object: object}})
	}
	return in, nil
}

func (f *fleet) has(object diagnose.Object) bool {
	return f.stored[object] != nil || slices.ContainsFunc(f.claims, func(claim *karpv1.NodeClaim) bool {
		return object == diagnose.Claim(claim.Name) || object == diagnose.Node(claim.Status.NodeName)
	})
}

// outcomesOf returns no edit for a manifest that no tool could apply.
func (f *fleet) outcomesOf(ctx context.Context, m Manifest) ([]*edit, []Refusal, error) {
	return admittedOutcomes(ctx, m, f.stored[identify(m.Content)], f.newEdit)
}

// admittedOutcomes is for any of Karpenter's kinds. newEdit takes what would be stored.
func admittedOutcomes(ctx context.Context, m Manifest, live map[string]any, newEdit func(map[string]any) (*edit, error)) ([]*edit, []Refusal, error) {
	if values := admission.CountValues(m.Content); values > admission.MostValues {
		return tooLarge(ctx, m, values)
	}
	alone := admission.Admit(ctx, m.Content, live)
	if alone.Object == nil {
		return nil, refusals(m, alone.Refusals), nil
	}
	merged, err := apply.Outcomes(m.Content, live)
	if errors.Is(err, apply.ErrShape) && len(alone.Refusals)+len(alone.Unknown) > 0 {
		return nil, append(unknownFields(m, alone.Unknown, "Server-side apply refuses the object."), refusals(m, alone.Refusals)...), nil
	} else if err != nil {
		return nil, nil, err
	}
	refused := append(outOfDate(m, live), unknownFields(m, alone.Unknown, "kubectl refuses the object. Other tools drop the field, as this plan does.")...)
	var edits []*edit
	var invalid []Refusal
	for _, content := range merged {
		result := admission.Admit(ctx, content, live)
		if len(result.Refusals) > 0 {
			invalid = append(invalid, refusals(m, result.Refusals)...)
			continue
		}
		e, err := newEdit(result.Object)
		if err != nil {
			invalid = append(invalid, m.refusal("spec", fmt.Sprintf("The API server would take it, but %v.", err)))
		} else if len(edits) == 0 || len(changesBetween(edits[0].content, e.content)) > 0 {
			edits = append(edits, e)
		}
	}
	// A tool whose merge is refused changes nothing, so the other merges are the ones to plan.
	return edits, lo.Uniq(append(refused, lo.Ternary(len(edits) == 0, invalid, nil)...)), nil
}

// tooLarge gives the API server's refusal of an object that is too large to plan, where that is plain to see.
func tooLarge(ctx context.Context, m Manifest, values int) ([]*edit, []Refusal, error) {
	if schema := admission.SchemaOf(line.From(ctx), identify(m.Content).Kind); schema != nil {
		if errs := schema.Oversized(m.Content); len(errs) > 0 {
			return nil, refusals(m, errs), nil
		}
	}
	return nil, nil, fmt.Errorf("it has %d values, and an object of more than %d cannot be planned: look for a list that a template has repeated", values, admission.MostValues)
}

func refusals(m Manifest, errs field.ErrorList) []Refusal {
	// The validator adds a summary with no field to errors that it has also listed.
	placed := lo.Filter(errs, func(err *field.Error, _ int) bool { return err.Field != "" && err.Field != "<nil>" })
	refused := lo.Map(lo.CoalesceSliceOrEmpty(placed, errs), func(err *field.Error, _ int) Refusal {
		return m.refusalOfKey(err.Field, wordRefusal(err), "The entry on this line is invalid.")
	})
	slices.SortStableFunc(refused, func(a, b Refusal) int { return cmp.Compare(a.Message, b.Message) })
	return refused
}

// wordRefusal leaves the bad value out, as it can be a whole spec with its user data.
func wordRefusal(err *field.Error) string {
	detail := lo.CoalesceOrEmpty(strings.TrimPrefix(err.Detail, err.Field+" in body "), strings.ToLower(err.Type.String()))
	return fmt.Sprintf("%s: %s.", err.Field, strings.TrimSuffix(text.Truncate(detail, 400), "."))
}

func unknownFields(m Manifest, paths []string, consequence string) []Refusal {
	// Fields under userData are reported by validation, as a map in place of a string.
	paths = lo.Reject(paths, func(path string, _ int) bool { return strings.HasPrefix(path, "spec.userData.") })
	if value, written, _ := unstructured.NestedFieldNoCopy(m.Content, "spec", "userData"); written && (value == nil || value == "") && len(paths) > 0 {
		return []Refusal{m.refusal("spec.userData", "spec.userData is empty, and the object has unknown fields: check the indentation under it. "+consequence)}
	}
	return lo.Map(paths, func(path string, _ int) Refusal {
		rest := fmt.Sprintf(" is not a field of %s. %s", identify(m.Content).Kind, consequence)
		return m.refusalOfKey(path, text.Truncate(path, 200)+rest, "The key on this line"+rest)
	})
}

// outOfDate finds a manifest that was saved from the cluster before the object's last write.
func outOfDate(m Manifest, live map[string]any) []Refusal {
	saved, current := (&unstructured.Unstructured{Object: m.Content}).GetResourceVersion(), (&unstructured.Unstructured{Object: live}).GetResourceVersion()
	if saved == "" || live == nil || saved == current {
		return nil
	}
	return []Refusal{m.refusal("metadata.resourceVersion", "metadata.resourceVersion is out of date, so the apply would meet a conflict. Remove it, as this plan does.")}
}

// notInInput returns the live objects that the manifests lack, if those have any pool or class.
func (f *fleet) notInInput(in input, change Change) []diagnose.Object {
	if len(in.named) == 0 {
		return nil
	}
	return slices.SortedFunc(slices.Values(lo.Without(slices.Collect(maps.Keys(f.stored)), slices.Concat(in.named, change.Deletions)...)), func(a, b diagnose.Object) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
}
