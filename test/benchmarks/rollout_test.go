package benchmarks_test

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
)

// BenchmarkRolloutCareful rolls 24 nodes that are two thirds full, with a budget of 25%.
func BenchmarkRolloutCareful(b *testing.B) {
	ratios, ours := compareRolls(b, roll{mode: apis.Careful, pools: 1, nodes: 24, budget: "25%", podsPerNode: 5, cpu: "520m", spare: true})
	g := NewWithT(b)
	g.Expect(ours["moves/100-pods"]).To(BeNumerically("<=", 102))
	g.Expect(ratios["seconds"]).To(BeNumerically("<=", 1.25))
}

// BenchmarkRolloutByZone rolls the same nodes.
func BenchmarkRolloutByZone(b *testing.B) {
	_, ours := compareRolls(b, roll{mode: apis.ByZone, pools: 1, nodes: 24, budget: "25%", podsPerNode: 5, cpu: "520m", spare: true})
	NewWithT(b).Expect(ours["zones-at-once"]).To(BeEquivalentTo(1))
}

// BenchmarkRolloutBrokenImage rolls 12 nodes onto an image on which no pod becomes Ready. They have no PDB.
func BenchmarkRolloutBrokenImage(b *testing.B) {
	_, ours := compareRolls(b, roll{mode: apis.Careful, pools: 1, nodes: 12, budget: "25%", podsPerNode: 5, cpu: "520m", spare: true, broken: true, limit: 4 * time.Minute})
	NewWithT(b).Expect(ours["nodes-replaced"]).To(BeEquivalentTo(1))
}

// BenchmarkRolloutLarge rolls 1,000 full nodes, or ROLLOUT_NODES, in 12 pools with a budget of 10%. Then the official
// controller rolls the same fleet again, for as long as Plumbline took. The target is that it is not half done by then.
func BenchmarkRolloutLarge(b *testing.B) {
	nodes := lo.Must(strconv.Atoi(cmp.Or(os.Getenv("ROLLOUT_NODES"), "1000")))
	r := roll{mode: apis.Careful, pools: min(12, max(1, nodes/40)), nodes: nodes, budget: "10%", podsPerNode: 3, cpu: "1200m", limit: time.Hour}
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	controller := start(ctx, b, env, environment.Plumbline)
	pools := r.launch(ctx, env)
	ours := r.measure(ctx, env, controller, pools, rollNewImage)
	fmt.Printf("    Plumbline %s\n", ours)
	controller.Kill()

	controller, r.limit = start(ctx, b, env, environment.Stock), time.Duration(ours["seconds"])*time.Second
	until(ctx, 5*time.Second, func() bool {
		synced, _ := controller.Metric(ctx, "karpenter_cluster_state_synced")
		return synced == 1
	})
	awaitQuiet(ctx)
	stock := r.measure(ctx, env, controller, pools, "echo newer image")
	fmt.Printf("    stock %s\n", stock)
	g.Expect(ours["nodes-left"]).To(BeZero())
	g.Expect(ours["budget-used-%"]).To(BeNumerically(">=", 80))
	g.Expect(stock["nodes-replaced"]).To(BeNumerically("<=", stock["nodes-left"]))
}

// compareRolls returns the ratios of the medians, and Plumbline's own medians.
func compareRolls(b *testing.B, r roll) (ratios, ours figures) {
	b.Helper()
	env := newEnvironment(b)
	var runs []figures
	ratios = compare(b, func(binary environment.Binary) figures {
		measured := r.run(b, env, binary)
		if binary == environment.Plumbline {
			runs = append(runs, measured)
		}
		return measured
	})
	ours = lo.MapValues(runs[0], func(_ float64, unit string) float64 { return median(runs, unit) })
	return ratios, ours
}
