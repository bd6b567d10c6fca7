package whynode_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/state/cost"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// generator makes fleets. Without Prices they are on demand, for which list prices are the whole truth.
type generator struct {
	*rand.Rand
	*Fleet
	// crowded fleets have few workloads, whose pods get in each other's way, and room on many nodes.
	crowded bool
}

// market gives each of the types' spot offerings a price of its own, and takes some offerings out of stock.
func (g generator) market(types []*cloudprovider.InstanceType) {
	var rows []prices.Row
	for _, it := range types {
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			own := &cloudprovider.Offering{Requirements: o.Requirements, Price: o.Price, Available: !g.oneIn(12)}
			if own.CapacityType() == karpv1.CapacityTypeSpot {
				own.Price *= 0.2 + 0.35*g.Float64()
			}
			rows = append(rows, prices.Row{Offering: instancetypes.OfferingOf(it, own), Hourly: own.Price, Available: own.Available})
			return own
		})
	}
	g.Prices = prices.NewList(prices.Controller, rows)
}

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) pool(name string) *karpv1.NodePool {
	pool := g.Pool(name)
	// Of two pools with one weight, Karpenter takes the later name.
	pool.Spec.Weight = pick(g, nil, new(int32(10)))
	pool.Spec.Template.Spec.Requirements[1].Values = pick(g, []string{"c5", "m5", "r5", "c6g"}, []string{"m5", "r5"}, []string{"m5"})
	if g.Prices != nil {
		pool.Spec.Template.Spec.Requirements[0].Values = pick(g, []string{"spot"}, []string{"spot", "on-demand"}, []string{"spot", "on-demand"})
		pool.Spec.Template.Spec.Requirements[1].Values = pick(g, families, families, []string{"m5", "r5"})
	}
	if g.oneIn(6) {
		pool.Spec.Template.Spec.Requirements[1].MinValues = new(min(2, len(pool.Spec.Template.Spec.Requirements[1].Values)))
	}
	if g.oneIn(4) {
		pool.Spec.Template.Spec.Taints = templatetest.Taints("dedicated:NoSchedule")
	}
	if g.oneIn(5) {
		pool.Spec.Limits = karpv1.Limits(templatetest.Resources(fmt.Sprint("cpu=", 8+g.IntN(30))))
	}
	d := &pool.Spec.Disruption
	d.ConsolidationPolicy = pick(g, karpv1.ConsolidationPolicyWhenEmpty, karpv1.ConsolidationPolicyBalanced, karpv1.ConsolidationPolicyBalanced,
		d.ConsolidationPolicy, d.ConsolidationPolicy, d.ConsolidationPolicy, d.ConsolidationPolicy, d.ConsolidationPolicy)
	d.ConsolidateAfter = karpv1.MustParseNillableDuration(pick(g, "0s", "0s", "0s", "0s", "1h", "1h", "1h", "Never"))
	if g.oneIn(5) {
		d.Budgets = append(d.Budgets, karpv1.Budget{Nodes: pick(g, "0", "1"), Reasons: []karpv1.DisruptionReason{
			pick(g, karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonDrifted)}})
	}
	return pool
}

func (g generator) node(pool *karpv1.NodePool, name string) {
	m := g.Node(pool, name, pick(g, "m5.large", "m5.xlarge", "m5.2xlarge"), pick(g, Zones...))
	if g.Prices != nil {
		capacityType := pick(g, pool.Spec.Template.Spec.Requirements[0].Values...)
		m.Node.Labels[karpv1.CapacityTypeLabelKey], m.Claim.Labels[karpv1.CapacityTypeLabelKey] = capacityType, capacityType
	}
	switch g.IntN(20) {
	case 0:
		m.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	case 1:
		m.Node.Status.Conditions = nil
	case 2, 3:
		m.Drift(drift.Image)
		m.Claim.Spec.TerminationGracePeriod = pick(g, nil, &metav1.Duration{Duration: time.Hour})
	case 4, 5:
		m.Claim.Status.LastPodEventTime = metav1.Now()
	case 6:
		m.Claim.DeletionTimestamp = new(metav1.Now())
	case 7:
		delete(m.Node.Labels, karpv1.NodeInitializedLabelKey)
		m.Claim.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
	}
	if g.crowded && g.oneIn(3) {
		m.Claim.Status.LastPodEventTime = metav1.Now()
	}
	if disruptionutils.IsUnderConsolidateAfter(pool, m.Claim, clock.RealClock{}) {
		lo.Must0(m.Claim.StatusConditions().Clear(karpv1.ConditionTypeConsolidatable))
	}
	for i, free := 0, m.Node.Status.Allocatable.Cpu().MilliValue(); !g.oneIn(lo.Ternary(g.crowded, 4, 12)); i++ {
		// No two are alike, so that the scheduler takes them in one order.
		cpu := pick[int64](g, 200, 600, 1100, 2500) + g.Int64N(100)
		if free -= cpu; free < 0 {
			break
		}
		g.pod(m, g.Pod(m, fmt.Sprint(name, "-", i), fmt.Sprintf("cpu=%dm", cpu), fmt.Sprintf("memory=%dMi", cpu*pick[int64](g, 1, 3, 3))))
	}
}

func (g generator) pod(m Machine, pod *corev1.Pod) {
	app := fmt.Sprint("app", g.IntN(lo.Ternary(g.crowded, 2, 12)))
	pod.Labels["app"] = app
	if len(m.Node.Spec.Taints) > 0 || g.oneIn(3) {
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}
	switch g.IntN(lo.Ternary(g.crowded, 16, 25)) {
	case 0:
		pod.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	case 1, 2, 3, 4, 5:
		key := pick(g, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelInstanceTypeStable, awsv1.LabelInstanceCPU, karpv1.NodePoolLabelKey, corev1.LabelHostname)
		pod.Spec.NodeSelector = map[string]string{key: m.Node.Labels[key]}
	case 6, 7:
		pod.Spec.Affinity = Apart(app, corev1.LabelHostname)
	case 8, 9:
		pod.Spec.TopologySpreadConstraints = Spread(app, pick(g, corev1.LabelHostname, corev1.LabelTopologyZone))
	case 10, 11:
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
	case 12:
		pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}
	case 13:
		if g.crowded {
			pod.DeletionTimestamp = new(metav1.Now())
		}
	}
}

// pad adds nodes that take no pod. The rehearsal shows the scheduler every node of a small fleet, and of a large one
// only the first few that each pod could use.
func (g generator) pad() {
	for i := range 65 {
		g.Objects = append(g.Objects, &corev1.Node{Name: fmt.Sprint("padding", i)})
	}
}

type everyType struct {
	templatetest.Cloud
	types []*cloudprovider.InstanceType
}

func (p everyType) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return p.types, nil
}

type atOnce struct{}

func (atOnce) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

// upstreamVerdicts runs Karpenter's own methods, with every node and type, on each candidate alone.
func upstreamVerdicts(ctx context.Context, f *Fleet, types []*cloudprovider.InstanceType) map[string]whynode.Verdict {
	kube, now, recorder := snapshot.New(f.Reader()), clock.RealClock{}, &templatetest.Recorder{}
	cluster, cloud := lo.Must(kube.State(ctx)), everyType{types: types}
	provisioner := provisioning.NewProvisioner(kube, recorder, cloud, cluster, now, nil, nil)
	queue, costs := disruption.NewQueue(kube, recorder, cluster, now, provisioner), cost.NewClusterCost(ctx, cloud, kube)
	for _, claim := range lo.Must(snapshot.All[karpv1.NodeClaim](ctx, kube)) {
		lo.Must0(costs.UpdateNodeClaim(ctx, claim))
	}
	shared := disruption.MakeConsolidation(now, cluster, kube, provisioner, cloud, recorder, queue)
	verdicts := map[string]whynode.Verdict{}
	// A method remembers having found nothing, so each candidate gets a new one.
	for _, fresh := range []func() disruption.Method{
		func() disruption.Method { return disruption.NewEmptiness(shared, disruption.WithValidator(atOnce{})) },
		func() disruption.Method { return disruption.NewDrift(kube, cluster, provisioner, recorder, now) },
		func() disruption.Method {
			return disruption.NewSingleNodeConsolidation(shared, disruption.WithValidator(atOnce{}))
		},
	} {
		candidates, totals := lo.Must2(disruption.GetCandidatesWithTotals(ctx, cluster, kube, recorder, now, cloud, fresh().ShouldDisrupt, fresh().Class(), queue, costs))
		for _, candidate := range candidates {
			method := fresh()
			if scored, ok := method.(disruption.NodePoolTotalsSetter); ok {
				scored.SetNodePoolTotals(totals)
			}
			budgets := lo.Must(disruption.BuildDisruptionBudgetMapping(ctx, cluster, now, kube, cloud, recorder, method.Reason()))
			if commands := lo.Must(method.ComputeCommands(ctx, budgets, candidate)); len(commands) > 0 && verdicts[candidate.Name()] == "" {
				verdicts[candidate.Name()] = lo.Ternary(len(commands[0].Replacements) == 0, whynode.Delete, whynode.Replace)
			}
		}
	}
	return verdicts
}

var families = []string{"c5", "m5", "r5", "c6g", "t3", "m5a", "c5a", "m6i", "c6i", "m6a", "c6a"}

func TestVerdictsAgreeWithKarpenters(t *testing.T) {
	few := regexp.MustCompile(`^(` + strings.Join(families, "|") + `)\.(medium|large|xlarge|[24]xlarge)$`)
	types := instancetypes.New(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool { return few.MatchString(string(info.InstanceType)) }), nil)
	g, ctx, seen := NewWithT(t), instancetypes.WithDefaults(logr.NewContext(t.Context(), logr.Discard())), map[string]int{}
	for seed := range uint64(400) {
		gen := generator{rand.New(rand.NewPCG(seed, 0)), New(types), seed >= 320}
		ctx, offered := ctx, lo.Must(types.InstanceTypes(ctx, gen.Class))
		if seed >= 160 && !gen.crowded {
			gen.market(offered)
			(&scene{Fleet: gen.Fleet}).controller("FEATURE_GATES", fmt.Sprint("SpotToSpotConsolidation=", !gen.oneIn(4)))
			ctx = running.Find(ctx, gen.Reader()).WithSettings(ctx)
		}
		pools := lo.Times(1+gen.IntN(3), func(i int) *karpv1.NodePool { return gen.pool(fmt.Sprint("pool", i)) })
		nodes := pick(gen, 1, 1, 2, 2, 3, 3, 6, 16)
		if gen.crowded {
			nodes = pick(gen, 4, 8, 20)
		}
		for i := range nodes {
			gen.node(pick(gen, pools...), fmt.Sprint("n", i))
		}
		gen.Budget("first", "app0", gen.Int32N(2))

		theirs := upstreamVerdicts(ctx, gen.Fleet, offered)
		if nodes > 6 {
			gen.pad()
		}
		for _, ours := range ask(t, gen.Fleet, types, "nodes").Nodes {
			staysAlone := ours.Verdict == whynode.Leaving || ours.Cause == nodecause.MayMerge
			if want := lo.ValueOr(theirs, ours.Name, whynode.Keep); lo.Ternary(staysAlone, whynode.Keep, ours.Verdict) != want {
				t.Errorf("seed %d: Karpenter says %s, and we say %+v", seed, want, ours)
			}
			g.Expect(ours.Verdict != whynode.Keep || len(ours.Reasons) > 0).To(BeTrue(), "seed %d: %s stays for no reason", seed, ours.Name)
			seen[string(ours.Verdict)]++
			seen[string(ours.Cause)]++
			seen[fmt.Sprint(ours.Verdict, " ", ours.CapacityType)]++
		}
	}
	t.Log(seen)
	seen["SpotToSpot"] += seen["TooFewForSpot"]
	for _, outcome := range []string{"Delete", "Replace", "Replace spot", "SpotToSpot", "PodFitsNowhere", "NoCheaperType", "Policy", "ConsolidateAfter", "BudgetClosed", "DoNotDisrupt", "PodDisruptionBudget"} {
		g.Expect(seen[outcome]).To(BeNumerically(">=", 5), outcome)
	}
}
