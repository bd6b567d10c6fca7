package bill

import (
	"context"
	"errors"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// scrape returns the values by metric and pool.
func scrape(g *Gauges) map[string]float64 {
	registry, values := prometheus.NewPedanticRegistry(), map[string]float64{}
	registry.MustRegister(g)
	for _, family := range lo.Must(registry.Gather()) {
		for _, series := range family.GetMetric() {
			values[family.GetName()+" "+series.GetLabel()[0].GetValue()] = series.GetGauge().GetValue()
		}
	}
	return values
}

func TestGauges(t *testing.T) {
	g, ctx, f := NewWithT(t), instancetypes.WithDefaults(t.Context()), fleettest.New(fleettest.Catalog())
	main, broken, zone := f.Pool("main"), f.Pool("broken"), fleettest.Zones[0]
	main.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.large")
	// Half of an m5.large, which costs $0.096.
	f.Pod(f.Node(main, "half", "m5.large", zone), "web", "cpu=965m")
	f.Node(main, "booting", "m5.large", zone).Node.Spec.ProviderID = ""
	f.Node(main, "unlaunched", "m5.large", zone).Claim.Status.ProviderID = ""
	f.Node(main, "unknown", "m5.large", zone).Claim.Labels[corev1.LabelInstanceTypeStable] = "m99.large"
	f.Objects[len(f.Objects)-1].(*corev1.Node).Status.Allocatable = nil
	f.Node(broken, "orphan", "m5.large", zone)
	f.Pool("auto").Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}

	gauges := NewGauges(f.Reader(), func(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
		if pool.Name == broken.Name {
			return nil, errors.New("no class")
		}
		return fleettest.Catalog().InstanceTypes(ctx, f.Class)
	})
	g.Expect(scrape(gauges)).To(BeEmpty(), "a standby has no series")
	g.Expect(gauges.refresh(ctx)).To(Succeed())
	g.Expect(scrape(gauges)).To(And(HaveLen(6),
		HaveKeyWithValue("plumbline_bill_dollars_per_hour main", BeNumerically("~", 0.192)),
		HaveKeyWithValue("plumbline_bill_floor_dollars_per_hour main", BeNumerically("~", 0.048, 1e-6)),
		HaveKeyWithValue("plumbline_bill_unpriced_nodes main", 1.0), HaveKeyWithValue("plumbline_bill_unpriced_nodes broken", 1.0)))

	f.Objects = slices.DeleteFunc(f.Objects, func(object client.Object) bool { return object == broken })
	gauges.kube = f.Reader()
	g.Expect(gauges.refresh(ctx)).To(Succeed())
	g.Expect(lo.Keys(scrape(gauges))).To(And(HaveLen(3), HaveEach(HaveSuffix(" main"))), "a pool's series go with it")

	gauges.types = nil
	g.Expect(gauges.refresh(ctx)).To(MatchError(ContainSubstring("panic")))
	g.Expect(scrape(gauges)).To(BeEmpty(), "old figures must not pass for new")
}
