package fastpath

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	packingcontroller "github.com/plumbline/plumbline/internal/controller/packing"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/test/environment"
)

// withPacking returns single-node consolidation, followed by packing's moves.
func (r *running) withPacking() disruption.Method {
	_, single := r.ours()
	options := packingcontroller.Options{Sources: r.Sources, Queue: r.queue, Ledger: packingcontroller.NewLedger(r.Sources), StartRound: prune.StartRound}
	return lo.Must(packingcontroller.After([]disruption.Method{single}, options))[0]
}

func (r *running) commandOf(method disruption.Method) *disruption.Command {
	candidates := r.candidates(method)
	return lo.FirstOrEmpty(lo.ToSlicePtr(lo.Must(method.ComputeCommands(r.ctx, r.budgets(), candidates...))))
}

// meanwhile has something happen while a validation waits.
type meanwhile struct {
	impatient
	happen func(wait time.Duration)
}

func (m meanwhile) After(wait time.Duration) <-chan time.Time {
	m.happen(wait)
	return m.impatient.After(wait)
}

// splittable has an m5.4xlarge whose nine pods no cheaper node holds, and that three quarters of its price would.
type splittable struct {
	*fleet
	pool *karpv1.NodePool
	node *corev1.Node
	pods []*corev1.Pod
}

func newSplittable(t *testing.T) splittable {
	s := splittable{fleet: newFleet(t, 1)}
	s.pool = optedIn(s.poolOf("main", m5Sizes...))
	s.node = s.fleet.node(s.pool, "m5.4xlarge", 0)
	s.pods = lo.Times(9, func(int) *corev1.Pod { return s.pod(s.node, "web") })
	return s
}

func (s splittable) record(moves ...apis.UnpaidMove) {
	for _, move := range moves {
		s.pool.Annotations[apis.PackingRecordAnnotation] = apis.PackingRecordOf(s.pool).With(move)
	}
}

// holds are what keeps the node, whether it is so from the start or comes about during the validation.
var holds = map[string]func(splittable){
	"no annotation": func(s splittable) { s.pool.Annotations = nil },
	"WhenEmpty":     func(s splittable) { s.pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty },
	"a budget": func(s splittable) {
		s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonUnderutilized}}}
	},
	"consolidateAfter": func(s splittable) {
		s.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
	},
	"do-not-disrupt": func(s splittable) {
		s.pods[0].Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	},
	"a PDB": func(s splittable) {
		s.objects = append(s.objects, &policyv1.PodDisruptionBudget{
			Namespace: environment.Namespace, Name: "web", Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: s.pods[0].Labels}},
		})
	},
	"a limit on nodes": func(s splittable) { s.pool.Spec.Limits = karpv1.Limits{"nodes": resource.MustParse("1")} },
	"a limit on CPUs":  func(s splittable) { s.pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("15")} },
	"more pods": func(s splittable) {
		for range 6 {
			s.pod(s.node, "web")
		}
	},
	"a pool of more weight that has not opted in": func(s splittable) { s.poolOf("other", "m5.xlarge").Spec.Weight = new(int32(10)) },
}

func TestANodeIsSplitWithTypesThatAllSave(t *testing.T) {
	g, s := NewWithT(t), newSplittable(t)
	r := s.open()
	var waited time.Duration
	r.Clock = meanwhile{impatient{s.clock}, func(wait time.Duration) { waited += wait }}
	method := r.withPacking()
	command := r.commandOf(method)
	g.Expect(command).NotTo(BeNil())
	g.Expect(waited).To(Equal(15 * time.Second))
	g.Expect(command.EstimatedSavings()).To(BeNumerically("~", 0.192, 0.001))
	g.Expect(lo.SumBy(command.Replacements, func(r *disruption.Replacement) float64 { return dearestOf(r).B.Price })).To(BeNumerically("<", 0.768*0.97))
	g.Expect(r.published).To(ContainElement(And(HaveField("Reason", apis.ReasonRepacking), HaveField("Message", ContainSubstring("saves $0.192 an hour")))))
	g.Expect(r.commandOf(method)).To(BeNil(), "one move is under way at a time")
}

func TestWhatHoldsANodeHoldsItAgainstPacking(t *testing.T) {
	for name, hold := range holds {
		t.Run(name, func(t *testing.T) {
			s := newSplittable(t)
			hold(s)
			r := s.open()
			NewWithT(t).Expect(r.commandOf(r.withPacking())).To(BeNil())
		})
		t.Run(name+" during the validation", func(t *testing.T) {
			s, validated := newSplittable(t), false
			r := s.open()
			r.Clock = meanwhile{impatient{s.clock}, func(time.Duration) {
				hold(s)
				r.stored.Client, validated = snapshot.Of(s.objects...), true
			}}
			NewWithT(t).Expect(r.commandOf(r.withPacking())).To(BeNil())
			NewWithT(t).Expect(validated).To(BeTrue())
		})
	}
	t.Run("a nomination during the validation", func(t *testing.T) {
		s := newSplittable(t)
		r := s.open()
		r.Clock = meanwhile{impatient{s.clock}, func(time.Duration) { r.Cluster.NominateNodeForPod(r.ctx, s.node.Spec.ProviderID) }}
		NewWithT(t).Expect(r.commandOf(r.withPacking())).To(BeNil())
	})
}

func TestPackingKeepsToThePoliciesAndItsRecord(t *testing.T) {
	spot := func(s splittable, gate bool) {
		s.options().FeatureGates.SpotToSpotConsolidation = gate
		s.pool.Spec.Template.Spec.Requirements[1] = environment.In(capacityTypeKey, karpv1.CapacityTypeSpot)
		s.node.Labels[capacityTypeKey] = karpv1.CapacityTypeSpot
	}
	unpaid := func(s splittable, ago time.Duration) apis.UnpaidMove {
		return apis.UnpaidMove{Move: "another", Time: s.clock.Now().Add(-ago)}
	}
	for name, c := range map[string]struct {
		change func(splittable)
		moves  bool
	}{
		"Balanced, for a quarter of the bill and all of the pods": {func(s splittable) { s.pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyBalanced }, false},
		"spot, with the gate off":                                 {func(s splittable) { spot(s, false) }, false},
		"spot, with fewer than 15 types":                          {func(s splittable) { spot(s, true) }, false},
		"one other move did not pay":                              {func(s splittable) { s.record(unpaid(s, time.Hour)) }, true},
		"two did not pay today":                                   {func(s splittable) { s.record(unpaid(s, time.Hour), unpaid(s, time.Minute)) }, false},
		"two did not pay last week":                               {func(s splittable) { s.record(unpaid(s, 7*24*time.Hour), unpaid(s, 7*24*time.Hour)) }, true},
		"a record that is not of this version":                    {func(s splittable) { s.pool.Annotations[apis.PackingRecordAnnotation] = "[" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSplittable(t)
			c.change(s)
			r := s.open()
			NewWithT(t).Expect(r.commandOf(r.withPacking()) != nil).To(Equal(c.moves))
		})
	}
}

func TestASpotNodeIsSplitOnlyWithFifteenTypesThatAllSave(t *testing.T) {
	for _, gate := range []bool{true, false} {
		g, f := NewWithT(t), newFleet(t, 1)
		f.options().FeatureGates.SpotToSpotConsolidation = gate
		pool := optedIn(f.add(environment.NodePool("main", f.class.Name, environment.In(capacityTypeKey, karpv1.CapacityTypeSpot), environment.Requirement(awsv1.LabelInstanceCPU, "Lt", "20"))))
		node := f.node(pool, "r5.24xlarge", 0)
		node.Labels[capacityTypeKey] = karpv1.CapacityTypeSpot
		for range 24 {
			f.pod(node, "web")
		}
		r := f.open()
		command := r.commandOf(r.withPacking())
		if !gate {
			g.Expect(command).To(BeNil())
			continue
		}
		g.Expect(command).NotTo(BeNil())
		g.Expect(r.published).To(ContainElement(HaveField("Reason", apis.ReasonRepacking)))
		g.Expect(len(command.Replacements)).To(BeNumerically(">", 1))
		for _, replacement := range command.Replacements {
			g.Expect(replacement.InstanceTypeOptions).To(HaveLen(disruption.MinInstanceTypesForSpotToSpotConsolidation))
			g.Expect(replacement.Requirements.Get(capacityTypeKey).Values()).To(ConsistOf(karpv1.CapacityTypeSpot))
		}
		g.Expect(lo.SumBy(command.Replacements, func(r *disruption.Replacement) float64 { return dearestOf(r).B.Price })).To(BeNumerically("<", command.SourceCost()*0.97))
	}
}

// writable lets a provisioner make claims, and the ledger patch a pool.
type writable struct {
	client.Client
	writes client.Client
}

func (w writable) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return w.writes.Create(ctx, object, options...)
}

func (w writable) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	return w.writes.Patch(ctx, object, patch, options...)
}

func TestAMoveThatDidNotPayIsNotMadeAgainByTheNextController(t *testing.T) {
	g, s := NewWithT(t), newSplittable(t)
	lo.Must0(s.kube.Create(s.ctx, s.pool.DeepCopy()))
	r := s.open()
	r.stored.Client = writable{r.stored.Client, s.kube}
	_, single := r.ours()
	ledger := packingcontroller.NewLedger(r.Sources)
	method := lo.Must(packingcontroller.After([]disruption.Method{single}, packingcontroller.Options{Sources: r.Sources, Queue: r.queue, Ledger: ledger, StartRound: prune.StartRound}))[0]
	g.Expect(r.commandOf(method)).NotTo(BeNil())

	// The replacements are not in this cluster, so all of the pods need nodes once more.
	r.Cluster.MarkForDeletion(s.node.Spec.ProviderID)
	g.Expect(packingcontroller.Launcher{Sources: r.Sources, Ledger: ledger}.Launch(r.ctx)).Error().NotTo(HaveOccurred())
	g.Expect(lo.Map(r.published, func(e events.Event, _ int) string { return e.Reason })).To(ContainElement(apis.ReasonRepackingDidNotPay))
	var stored karpv1.NodePool
	lo.Must0(s.kube.Get(s.ctx, client.ObjectKeyFromObject(s.pool), &stored))
	g.Expect(apis.PackingRecordOf(&stored).Unpaid).To(HaveLen(1))

	s.pool.Annotations = stored.Annotations
	s.clock.Step(30 * 24 * time.Hour)
	r = s.open()
	g.Expect(r.commandOf(r.withPacking())).To(BeNil())
}

// dearestOf is the worst that EC2 could do with a replacement.
func dearestOf(r *disruption.Replacement) lo.Tuple2[*cloudprovider.InstanceType, *cloudprovider.Offering] {
	return lo.MaxBy(lo.Map(r.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) lo.Tuple2[*cloudprovider.InstanceType, *cloudprovider.Offering] {
		return lo.T2(it, upstream.Launchable(it.Offerings).Compatible(r.Requirements).MostExpensive())
	}), func(a, b lo.Tuple2[*cloudprovider.InstanceType, *cloudprovider.Offering]) bool {
		return a.B.Price > b.B.Price
	})
}

// carryOut gives each replacement its dearest offering, and returns what the command then saves.
func (f *fleet) carryOut(command *disruption.Command) float64 {
	pods, saved := lo.KeyBy(ofType[*corev1.Pod](f), func(pod *corev1.Pod) string { return pod.Name }), command.SourceCost()
	for _, existing := range command.Results.ExistingNodes {
		for _, pod := range existing.Pods {
			bind(pods[pod.Name], existing.Node)
		}
	}
	for _, replacement := range command.Replacements {
		name, offering := dearestOf(replacement).A.Name, dearestOf(replacement).B
		pool, _ := lo.Find(ofType[*karpv1.NodePool](f), func(pool *karpv1.NodePool) bool { return pool.Name == replacement.NodePoolName })
		// The replacement's own types may have lost labels to a scheduling round.
		it, _ := lo.Find(lo.Must(f.belowOverlays.GetInstanceTypes(f.ctx, pool)), func(it *cloudprovider.InstanceType) bool { return it.Name == name })
		node := f.launch(&replacement.NodeClaimTemplate, it, offering)
		for _, pod := range replacement.Pods {
			bind(pods[pod.Name], node)
		}
		saved -= offering.Price
	}
	for i, object := range f.objects {
		if slices.Contains(command.SourceNodeNames(), object.GetName()) {
			f.objects[i] = &corev1.Secret{Name: fmt.Sprint("gone-", i)}
		}
	}
	return saved
}

func TestAFleetComesToRestUnderBothSetsOfMethods(t *testing.T) {
	// Upstream breaks ties between zones by chance, so one fleet may have a move in one run and none in the next.
	moves := 0
	for seed := range uint64(32) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g, f := NewWithT(t), newFleet(t, seed)
			optedIn(f.add(environment.NodePool("main", f.class.Name, environment.In(awsv1.LabelInstanceFamily, "c5", "m5", "r5"), environment.Requirement(awsv1.LabelInstanceCPU, "Lt", "40"))))
			for i := range 4 {
				options := []environment.PodOption{
					environment.CPU(oneOf(f.scenario, "1", "3", "5")), memory(oneOf(f.scenario, "2Gi", "9Gi", "20Gi")),
					oneOf(f.scenario, nothing, nothing, environment.SpreadBy(environment.ZoneLabel), environment.OnePerNode()),
				}
				for range 2 + f.IntN(5) {
					f.pod(nil, fmt.Sprint("app-", i), options...)
				}
			}
			f.provision()
			for commands := 0; ; commands++ {
				g.Expect(commands).To(BeNumerically("<", 40))
				r := f.open()
				multi, _ := r.ours()
				command := r.commandOf(multi)
				if command == nil {
					command = r.commandOf(r.withPacking())
				}
				if command == nil {
					return
				}
				packed := lo.CountBy(r.published, func(e events.Event) bool { return e.Reason == apis.ReasonRepacking })
				moves += packed
				// A bill that falls at each step cannot come back to where it was.
				g.Expect(f.carryOut(command)).To(BeNumerically(">", float64(packed)*0.029*command.SourceCost()))
			}
		})
	}
	t.Log("moves:", moves)
	NewWithT(t).Expect(moves).To(BeNumerically(">=", 3))
}
