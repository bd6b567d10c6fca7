package cluster_test

import (
	"context"
	"testing"

	_ "github.com/aws/karpenter-provider-aws/pkg/operator" // It registers Karpenter's kinds and labels.
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

type overlays = map[string]*karpv1alpha1.NodeOverlay

func overlay(name, instanceType string, spec karpv1alpha1.NodeOverlaySpec) *karpv1alpha1.NodeOverlay {
	spec.Requirements = []karpv1alpha1.NodeSelectorRequirement{{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{instanceType}}}
	o := &karpv1alpha1.NodeOverlay{Name: name, Spec: spec}
	o.StatusConditions().SetTrue(karpv1alpha1.ConditionTypeValidationSucceeded)
	return o
}

func adjusting(name, instanceType, by string) *karpv1alpha1.NodeOverlay {
	return overlay(name, instanceType, karpv1alpha1.NodeOverlaySpec{PriceAdjustment: &by})
}

func TestOverlaysOfAChangeGoOnThePricesBehindTodays(t *testing.T) {
	g, f, zone := NewWithT(t), fleettest.New(fleettest.Catalog()), fleettest.Zones[0]
	pool := f.Pool("main")
	f.Objects = append(f.Objects, adjusting("half", "m5.large", "-50%"), adjusting("fee", "c5.large", "+0.05"), overlay("flat", "r5.large", karpv1alpha1.NodeOverlaySpec{Price: new("0.01")}))
	// Behind them are 0.2, 0.1, and a price that does not show.
	published := map[string]float64{"m5.large": 0.1, "c5.large": 0.15, "r5.large": 0.01}
	list := prices.NewList(prices.Given, lo.MapToSlice(published, func(name string, hourly float64) prices.Row {
		return prices.Row{Type: name, CapacityType: "on-demand", Zone: zone, Hourly: hourly, Available: true}
	}))
	ctx, picture := cluster.Take(instancetypes.WithDefaults(t.Context()), cluster.Sources{Reader: f.Reader(),
		Catalog: func() (*instancetypes.Provider, error) { return fleettest.Catalog(), nil },
		Prices:  func(context.Context, running.Controller) (*prices.List, error) { return list, nil }})
	pricesOf := func(sold cluster.TypesFor) map[string]float64 {
		return lo.SliceToMap(lo.Must(sold(ctx, pool, f.Class)), func(it *cloudprovider.InstanceType) (string, float64) {
			return it.Name, lo.Must(lo.Find(it.Offerings, func(o *cloudprovider.Offering) bool { return o.Zone() == zone && o.CapacityType() == "on-demand" })).Price
		})
	}
	for _, c := range []struct {
		changed overlays
		want    map[string]float64
		notes   int
	}{
		{overlays{"half": nil}, map[string]float64{"m5.large": 0.2}, 0},
		{overlays{"half": adjusting("half", "m5.large", "-25%"), "fee": nil}, map[string]float64{"m5.large": 0.15, "c5.large": 0.1}, 0},
		{overlays{"flat": nil}, map[string]float64{"r5.large": 0.126}, 1},
	} {
		sold, notes := lo.Must2(picture.SoldUnder(ctx, c.changed))
		for name, want := range lo.Assign(published, c.want) {
			g.Expect(pricesOf(sold)).To(HaveKeyWithValue(name, BeNumerically("~", want, 1e-9)), "%v", c.want)
		}
		g.Expect(notes).To(HaveLen(c.notes))
	}
	g.Expect(pricesOf(picture.Sold)).To(Equal(published), "today's are as they were")

	fuse := overlays{"fuse": overlay("fuse", "m5.large", karpv1alpha1.NodeOverlaySpec{Capacity: corev1.ResourceList{"example.com/fuse": resource.MustParse("1")}})}
	sold, _ := lo.Must2(picture.SoldUnder(ctx, fuse))
	g.Expect(lo.FilterMap(lo.Must(sold(ctx, pool, f.Class)), func(it *cloudprovider.InstanceType, _ int) (string, bool) {
		return it.Name, lo.HasKey(it.Capacity, "example.com/fuse")
	})).To(ConsistOf("m5.large"))

	picture.Controller.Deployment = "kube-system/karpenter"
	sold, notes := lo.Must2(picture.SoldUnder(ctx, fuse))
	g.Expect(sold).To(BeNil())
	g.Expect(notes).To(ConsistOf(ContainSubstring("NodeOverlay is off")))
}
