package plan

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// playOverlays gives p the instance types that Karpenter would see after the input's NodeOverlays.
func (f *fleet) playOverlays(ctx context.Context, cluster Cluster, change Change, p *played) error {
	edits, err := f.overlayEdits(ctx, change, p)
	if err != nil {
		return err
	}
	changed := map[string]*karpv1alpha1.NodeOverlay{}
	for _, e := range edits {
		object, changes := e.describe()
		if !changes {
			continue
		}
		overlay, _ := e.typed.(*karpv1alpha1.NodeOverlay)
		if p.objects, changed[e.Name] = append(p.objects, object), overlay; overlay == nil {
			continue
		}
		if err := overlay.RuntimeValidate(ctx); err != nil {
			p.notes = append(p.notes, fmt.Sprintf("%s: Karpenter will ignore it: %s.", e, text.Truncate(err.Error(), 300)))
		}
	}
	if len(changed) == 0 {
		return nil
	}
	types, notes, err := cluster.TypesUnder(ctx, changed)
	p.Types, p.notes = types, append(p.notes, notes...)
	return err
}

// overlayEdits takes the likeliest outcome of each manifest.
func (f *fleet) overlayEdits(ctx context.Context, change Change, p *played) ([]*edit, error) {
	var edits []*edit
	// readInput has refused two manifests that differ.
	for _, m := range lo.UniqBy(change.Manifests, func(m Manifest) diagnose.Object { return identify(m.Content) }) {
		object := identify(m.Content)
		if object.Kind != kindOverlay {
			continue
		}
		live, _ := f.storedOverlay(ctx, object.Name) // TypesUnder says so if they cannot be listed.
		outcomes, refused, err := admittedOutcomes(ctx, m, live, func(content map[string]any) (*edit, error) {
			e := &edit{Object: object, content: content, typed: &karpv1alpha1.NodeOverlay{}, created: live == nil}
			err := snapshot.Decode(content, e.typed)
			// Through the Go type, as the live one has been, so that 0.5 is the same as 500m.
			e.changes = changesBetween(live, snapshot.Content(e.typed))
			return e, err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", m.place(), object, err)
		}
		edits, p.refused = append(edits, lo.Slice(outcomes, 0, 1)...), append(p.refused, refused...)
	}
	for _, object := range lo.Uniq(change.Deletions) {
		if object.Kind != kindOverlay {
			continue
		}
		if _, err := f.storedOverlay(ctx, object.Name); snapshot.IsReadFailure(err) {
			return nil, snapshot.ListError("NodeOverlays", err)
		} else if err != nil {
			return nil, fmt.Errorf("--delete: the cluster has no NodeOverlay %s", text.Quote(object.Name))
		}
		edits = append(edits, &edit{Object: object})
	}
	return edits, nil
}

func (f *fleet) storedOverlay(ctx context.Context, name string) (map[string]any, error) {
	var overlay karpv1alpha1.NodeOverlay
	if err := f.snapshot.Get(ctx, client.ObjectKey{Name: name}, &overlay); err != nil {
		return nil, err
	}
	return snapshot.Content(&overlay), nil
}
