package cost

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// Question is how much to find out.
type Question struct {
	// SearchTime is how long to look for savings, in real time. With zero, none are looked for.
	SearchTime time.Duration
	Progress   func(step string)
}

// Ask reports on the bill. ctx is the one that came with the picture.
func Ask(ctx context.Context, picture *cluster.Picture, q Question) (Report, error) {
	f, err := readFleet(ctx, picture)
	if err != nil {
		return Report{}, err
	}
	r := f.bill()
	r.Basis = basis(ctx, picture, r.PriceSource)
	q.Progress("Working out the floor")
	if err := addFloors(ctx, picture, f, &r); err != nil {
		return Report{}, err
	}
	r.Savings, r.OtherSavings, r.Choices, r.Unsearched = []Saving{}, []Saving{}, []Saving{}, []string{}
	if r.Searched = q.SearchTime > 0 && r.Hourly > 0; r.Searched {
		if err := addSavings(ctx, picture, f, q, &r); err != nil {
			return Report{}, err
		}
	}
	r.Unknowns = lo.Uniq(append(picture.Unknowns(), r.Unknowns...))
	return r, nil
}

func basis(ctx context.Context, picture *cluster.Picture, source prices.Source) string {
	const without = "without your discounts, such as Savings Plans, and without disks or traffic"
	if source == "" {
		return "No node has a known price."
	}
	if on, _ := picture.Controller.Gate("NodeOverlay"); on && source != prices.Static {
		// If they cannot be listed, the picture's unknowns say so.
		overlays, _ := snapshot.All[karpv1alpha1.NodeOverlay](ctx, picture.Snapshot)
		if slices.ContainsFunc(overlays, func(o *karpv1alpha1.NodeOverlay) bool { return o.Spec.Price != nil || o.Spec.PriceAdjustment != nil }) {
			return fmt.Sprintf("These are %s: EC2's as your NodeOverlays change them, and otherwise %s.", source.Words(), without)
		}
	}
	return fmt.Sprintf("These are %s: EC2's, %s.", source.Words(), without)
}
