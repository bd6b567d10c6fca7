package rehearsal

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// stage is the pool "main", of m5.xlarge nodes that are never consolidated.
type stage struct {
	*WithT
	*fleettest.Fleet
	ctx   context.Context
	pool  *karpv1.NodePool
	nodes []fleettest.Machine
	limit time.Duration
}

func newStage(t testing.TB) *stage {
	s := &stage{WithT: NewWithT(t), Fleet: fleettest.New(fleettest.Catalog()), ctx: t.Context()}
	s.pool = s.Pool("main")
	allow(s.pool, "m5.xlarge")
	s.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
	return s
}

func allow(pool *karpv1.NodePool, types ...string) *karpv1.NodePool {
	pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, types...)
	return pool
}

func consolidating(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	return pool
}

// run adds nodes, in each zone in turn, each with one pod of an app.
func (s *stage) run(app string, nodes int, requests ...string) []*corev1.Pod {
	return lo.Times(nodes, func(i int) *corev1.Pod {
		machine := s.Node(s.pool, fmt.Sprintf("%s-node-%d", app, i), "m5.xlarge", fleettest.Zones[i%len(fleettest.Zones)])
		pod := s.Pod(machine, fmt.Sprint(app, "-", i), requests...)
		pod.Labels["app"], s.nodes = app, append(s.nodes, machine)
		return pod
	})
}

func newPods(app string, count int, requests ...string) []*corev1.Pod {
	return lo.Times(count, func(i int) *corev1.Pod {
		pod := templatetest.Pod(requests...)
		pod.Namespace, pod.Name, pod.Labels, pod.Spec.NodeName = "shop", fmt.Sprint(app, "-new-", i), map[string]string{"app": app}, ""
		pod.UID = types.UID(pod.Name)
		return pod
	})
}

// roll drifts every node.
func (s *stage) roll() Change {
	return Change{Drifted: lo.SliceToMap(s.nodes, func(m fleettest.Machine) (string, bool) { return m.Claim.Name, true })}
}

func (s *stage) claims() []string {
	return lo.Map(s.nodes, func(m fleettest.Machine, _ int) string { return m.Claim.Name })
}

func editing(pools ...*karpv1.NodePool) Change {
	return Change{Pools: lo.KeyBy(pools, (*karpv1.NodePool).GetName)}
}

func (s *stage) cluster() (context.Context, Cluster) {
	ctx, picture := cluster.Take(instancetypes.WithDefaults(s.ctx), cluster.Sources{Reader: s.Reader(),
		Catalog: func() (*instancetypes.Provider, error) { return fleettest.Catalog(), nil }})
	return ctx, Cluster{Snapshot: picture.Snapshot, Types: picture.Sold, Price: picture.Price, ZoneIDTopology: true, Limit: s.limit}
}

func (s *stage) compare(change Change) (with, without Outcome) {
	ctx, from := s.cluster()
	with, without, err := Compare(ctx, from, change)
	s.ExpectWithOffset(1, err).NotTo(HaveOccurred())
	return with, without
}

func (s *stage) play(change Change) Outcome {
	with, _ := s.compare(change)
	s.ExpectWithOffset(1, with.Unfinished).To(BeEmpty())
	return with
}

func causes(o Outcome) map[Cause]int {
	return lo.CountValuesBy(o.Gone, func(d Departure) Cause { return d.Cause })
}

func bought(o Outcome) map[string]int {
	return lo.CountValuesBy(o.Come, func(m Machine) string { return m.Type })
}

func states(o Outcome) map[PodState]int {
	return lo.CountValuesBy(o.Stranded, func(s Stranded) PodState { return s.State })
}

func limits(texts ...string) karpv1.Limits { return karpv1.Limits(templatetest.Resources(texts...)) }
