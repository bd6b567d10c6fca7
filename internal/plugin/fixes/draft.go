package fixes

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

const (
	kindOverlay = "NodeOverlay"
	kindPod     = "Pod"
)

// A draft is a fix on its way to becoming an attempt, and commands.
type draft struct {
	trial   *Trial
	picture *cluster.Picture
	fix     diagnose.Fix
	attempt plan.Attempt
	// deleted are the pods that a workload would not replace by itself. Their commands come last.
	deleted []*corev1.Pod
}

func (t *Trial) newDraft(fix diagnose.Fix, pools []string) *draft {
	fix.Patches, fix.Commands = slices.Clone(fix.Patches), nil
	return &draft{trial: t, picture: t.picture, fix: fix, attempt: plan.Attempt{Fix: fix, Rest: rehearsal.Change{Reach: pools, Narrow: true,
		Edited: map[string]*corev1.Node{}, Claims: map[string]*karpv1.NodeClaim{}, Pods: map[types.UID]*corev1.Pod{}}}}
}

// write fills in the attempt. The fix gets commands only if there is one for each of its parts.
func (d *draft) write(ctx context.Context) error {
	commands, err := d.settings(ctx)
	if err != nil {
		return err
	}
	for _, creation := range d.fix.Creates {
		if err := d.create(creation); err != nil {
			return err
		}
		commands = append(commands, createCommand(creation))
	}
	for i := range d.fix.Patches {
		command, err := d.patch(ctx, &d.fix.Patches[i])
		if err != nil {
			return err
		}
		commands = append(commands, command...)
	}
	if commands = append(commands, deleteCommands(d.deleted)...); !slices.Contains(commands, byHand) {
		d.fix.Commands = commands
	}
	return nil
}

// settings takes the controller's variables and the NodeOverlays together, as both make the instance types.
func (d *draft) settings(ctx context.Context) ([]string, error) {
	controller, err := d.picture.Controller.With(d.fix.Settings)
	if err != nil {
		return nil, err
	}
	overlays, err := d.overlays(ctx)
	if err != nil {
		return nil, err
	}
	var sold cluster.TypesFor
	if len(d.fix.Settings)+len(overlays) > 0 {
		if sold, err = d.picture.SoldBy(ctx, controller, overlays); err != nil {
			return nil, err
		}
	}
	if sold != nil {
		d.attempt.Rest.Types = d.trial.inStock(sold)
	}
	if len(d.fix.Settings) == 0 {
		return nil, nil
	}
	d.attempt.Rest.Settings = func(ctx context.Context) context.Context { return cluster.SettingsOf(ctx, controller) }
	return []string{settingsCommand(controller, lo.Keys(d.fix.Settings))}, nil
}

func (d *draft) overlays(ctx context.Context) (map[string]*karpv1alpha1.NodeOverlay, error) {
	stored, err := plan.Stored(ctx, d.fix.Creates, d.fix.Patches, func(object diagnose.Object) map[string]any {
		if live := (&karpv1alpha1.NodeOverlay{}); d.picture.Get(ctx, client.ObjectKey{Name: object.Name}, live) == nil {
			return snapshot.Content(live)
		}
		return nil
	}, kindOverlay)
	overlays := map[string]*karpv1alpha1.NodeOverlay{}
	for _, content := range stored {
		overlay := &karpv1alpha1.NodeOverlay{}
		if err := snapshot.Decode(content, overlay); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrRefused, err)
		}
		overlays[overlay.Name] = overlay
	}
	return overlays, err
}

// isConfiguration is true of the kinds that are admitted by their CRDs' own rules, in plan.Stored.
func isConfiguration(kind string) bool {
	return kind == diagnose.KindPool || kind == diagnose.KindClass || kind == kindOverlay
}

// blank returns nil unless the kind is a workload's, or a PodDisruptionBudget.
func blank(kind string) client.Object {
	example, found := lo.Find(workloads.Kinds, func(example client.Object) bool { return snapshot.KindOf(example).Kind == kind })
	if !found {
		return nil
	}
	return example.DeepCopyObject().(client.Object)
}

func (d *draft) create(creation diagnose.Creation) error {
	if isConfiguration(creation.Kind) {
		return nil
	}
	object := blank(creation.Kind)
	if object == nil {
		return fmt.Errorf("the effect of a new %s cannot be simulated", creation.Kind)
	}
	if err := json.Unmarshal(creation.Manifest, object); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrRefused, creation.Object, err)
	}
	d.attempt.Workloads = append(d.attempt.Workloads, plan.Revision{After: object})
	return nil
}

// patch returns the commands for one patch.
func (d *draft) patch(ctx context.Context, patch *diagnose.Patch) ([]string, error) {
	switch kind := patch.Kind; {
	case isConfiguration(kind):
		return []string{d.configurationCommand(ctx, *patch)}, nil
	case kind == diagnose.KindNode:
		node, err := patchedIn(ctx, d.picture, d.attempt.Rest.Edited, patch)
		if err == nil {
			d.attempt.Rest.Edited[node.Name] = withCordonTaint(node)
		}
		return []string{mergeCommand(*patch)}, err
	case kind == diagnose.KindClaim:
		claim, err := patchedIn(ctx, d.picture, d.attempt.Rest.Claims, patch)
		if err == nil && changesSpec(patch.Merge) {
			err = fmt.Errorf("%w: the spec of %s cannot be changed", ErrRefused, patch.Object)
		}
		d.attempt.Rest.Claims[patch.Name] = claim
		return []string{mergeCommand(*patch)}, err
	case kind == kindPod:
		return d.patchPod(ctx, patch)
	case blank(kind) != nil:
		before, err := d.workload(ctx, patch.Object)
		if err != nil {
			return nil, missing(patch.Object, err)
		}
		patch.Merge = keyByKey(patch.Merge, before)
		after, err := patched(before, patch.Merge)
		if err != nil {
			return nil, err
		}
		d.revise(before, after)
		return []string{strategicCommand(before, after)}, nil
	}
	return nil, fmt.Errorf("the effect of a change to a %s cannot be simulated", patch.Kind)
}

// withCordonTaint keeps the taint in step with spec.unschedulable, as Kubernetes does.
func withCordonTaint(node *corev1.Node) *corev1.Node {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnschedulable })
	if node.Spec.Unschedulable {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}

// workload returns it as the fix's earlier patches leave it. It reads only that one, which more users may do than list them all.
func (d *draft) workload(ctx context.Context, object diagnose.Object) (client.Object, error) {
	if earlier, found := lo.Find(d.attempt.Workloads, func(r plan.Revision) bool { return objectOf(r.After) == object }); found {
		return earlier.After, nil
	}
	live, key := blank(object.Kind), client.ObjectKey{Namespace: object.Namespace, Name: object.Name}
	err := d.picture.Direct.Get(ctx, key, live)
	// The plugin's own role may list PodDisruptionBudgets, and not get one.
	if apierrors.IsForbidden(err) && d.picture.Get(ctx, key, live) == nil {
		return live, nil
	}
	return live, err
}

func (d *draft) revise(before, after client.Object) {
	if i := slices.IndexFunc(d.attempt.Workloads, func(r plan.Revision) bool { return r.After == before }); i >= 0 {
		d.attempt.Workloads[i].After = after
		return
	}
	d.attempt.Workloads = append(d.attempt.Workloads, plan.Revision{Live: before, After: after})
}

func objectOf(o client.Object) diagnose.Object {
	return diagnose.Object{Kind: snapshot.KindOf(o).Kind, Namespace: o.GetNamespace(), Name: o.GetName()}
}

// missing words a failure to read an object that is to be patched.
func missing(object diagnose.Object, err error) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%w: %s does not exist", ErrRefused, object)
	}
	return fmt.Errorf("reading %s: %w", object, err)
}

// patchedIn patches the object of that name among those patched earlier, or else the cluster's.
func patchedIn[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, earlier map[string]P, patch *diagnose.Patch) (P, error) {
	before, known := earlier[patch.Name]
	if !known {
		before = new(T)
		if err := reader.Get(ctx, client.ObjectKey{Name: patch.Name}, before); err != nil {
			return nil, missing(patch.Object, err)
		}
	}
	patch.Merge = keyByKey(patch.Merge, before)
	return patched(before, patch.Merge)
}

// patched returns a copy of an object with a merge patch applied.
func patched[O client.Object](object O, merge []byte) (O, error) {
	after := reflect.New(reflect.TypeOf(object).Elem()).Interface().(O)
	content, err := jsonpatch.MergePatch(encode(object), merge)
	if err == nil {
		err = json.Unmarshal(content, after)
	}
	if err != nil {
		return after, fmt.Errorf("%w: %s: %w", ErrRefused, objectOf(object), err)
	}
	return after, nil
}

func changesSpec(merge []byte) bool {
	var fields struct{ Spec map[string]json.RawMessage }
	return json.Unmarshal(merge, &fields) == nil && len(fields.Spec) > 0
}

// encode is for Kubernetes' own types, and what was decoded from JSON. Those always encode.
func encode(value any) []byte { return lo.Must(json.Marshal(value)) }
