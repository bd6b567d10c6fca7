package reality_test

// This file draws a cluster in which much is wrong. Each fault has a plot: a pool that no other plot's pods can use.

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
)

// plotName finds the plot in the name of any of its objects.
var plotName = regexp.MustCompile(`plot\d\d`)

type plot struct {
	*world
	name, fault string
	pool        *karpv1.NodePool
	// later is done to the pool or to a Deployment once its nodes are up. It may be nil.
	later func()
}

// stuckPods leave a workload with pods that get no node. The pool has amd64 on-demand nodes of 2 or 4 CPUs.
var stuckPods = map[string]func(*plot){
	"too many CPUs":   func(p *plot) { p.deploy(1, 3, requesting(pick(p.world, "5", "6", "10"), "1Gi")) },
	"too much memory": func(p *plot) { p.deploy(1, 2, requesting("1", pick(p.world, "40Gi", "70Gi"))) },
	"no toleration":   func(p *plot) { p.deploy(1, 3).Spec.Template.Spec.Tolerations = nil },
	"a limit": func(p *plot) {
		limitCPU(p.pool, "4")
		p.deploy(3, 4, requesting("2500m", "1Gi"))
	},
	"another architecture":  func(p *plot) { p.deploy(1, 3, Selecting(corev1.LabelArchStable, "arm64")) },
	"another capacity type": func(p *plot) { p.deploy(1, 2, Selecting(karpv1.CapacityTypeLabelKey, spot)) },
	"another instance type": func(p *plot) {
		p.deploy(1, 2, Selecting(corev1.LabelInstanceTypeStable, pick(p.world, "m5.2xlarge", "r6i.4xlarge")))
	},
	"a misspelt label": func(p *plot) {
		p.pool.Spec.Template.Labels["tier"] = "frontend"
		p.deploy(1, 3, Selecting("tier", pick(p.world, "fronted", "Frontend", "front-end")))
	},
	"another zone": func(p *plot) {
		p.require(In(ZoneLabel, zones[:2]...))
		p.deploy(1, 2, Selecting(ZoneLabel, zones[2]))
	},
	"a spread over more zones": func(p *plot) {
		p.require(In(ZoneLabel, zones[1:]...))
		p.deploy(3, 4, SpreadOver(3, ZoneLabel))
	},
	"one pod to a zone": func(p *plot) { p.deploy(4, 4, ApartBy(ZoneLabel)) },
	"a volume in another zone": func(p *plot) {
		p.addStatefulSet(p.pods("db", 1))
		volume := p.storage[len(p.storage)-2].(*corev1.PersistentVolume)
		p.require(Requirement(ZoneLabel, corev1.NodeSelectorOpNotIn, volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values...))
	},
	"a StatefulSet that is too large": func(p *plot) { p.addStatefulSet(p.pods("db", 1, requesting("6", "1Gi"))) },
	"a StatefulSet with no toleration": func(p *plot) {
		from := p.pods("db", 1)
		from.Spec.Template.Spec.Tolerations = nil
		p.addStatefulSet(from)
	},
}

// heldNodes leave nodes that are too large, too many, or that should go. The pool consolidates, and has only 8-CPU types.
var heldNodes = map[string]func(*plot){
	"only large types":              func(p *plot) { p.deploy(1, 2) },
	"large types and zonal volumes": func(p *plot) { p.addStatefulSet(p.pods("db", 1, OnePerNode())) },
	"a preferred anti-affinity": func(p *plot) {
		p.require(In(awsv1.LabelInstanceCPU, "2"))
		// At first it is required, or kube-scheduler would put both pods on the node that is up first.
		workload := p.deploy(2, 2, requesting("250m", "256Mi"), OnePerNode())
		workload.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		p.later = func() {
			rules := workload.Spec.Template.Spec.Affinity.PodAntiAffinity
			*rules = corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
				{Weight: 100, PodAffinityTerm: rules.RequiredDuringSchedulingIgnoredDuringExecution[0]}}}
		}
	},
	"do-not-disrupt": func(p *plot) { p.guard(p.deploy(1, 2)); p.later = p.allowSmaller },
	"a PDB":          func(p *plot) { p.protect(p.deploy(1, 2).Name, intstr.FromInt32(0)); p.later = p.allowSmaller },
	"a closed budget": func(p *plot) {
		p.close(karpv1.DisruptionReasonUnderutilized)
		p.deploy(1, 2)
		p.later = p.allowSmaller
	},
	"no consolidation": func(p *plot) {
		p.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
		p.deploy(1, 2)
		p.later = p.allowSmaller
	},
	"spot to spot": func(p *plot) {
		p.require(In(karpv1.CapacityTypeLabelKey, spot))
		p.deploy(1, 1)
		p.later = p.allowSmaller
	},
	"a roll under a closed budget": func(p *plot) { p.close(karpv1.DisruptionReasonDrifted); p.deploy(1, 2); p.later = p.drift },
	"a roll under a PDB":           func(p *plot) { p.protect(p.deploy(1, 2).Name, intstr.FromInt32(0)); p.later = p.drift },
	"a roll under do-not-disrupt":  func(p *plot) { p.guard(p.deploy(1, 1)); p.later = p.drift },
	"a roll over a limit":          func(p *plot) { p.deploy(1, 2); p.later = func() { p.drift(); limitCPU(p.pool, "4") } },
}

func faults() []string {
	return lo.Filter(sortedKeys(lo.Assign(stuckPods, heldNodes)), func(name string, _ int) bool {
		return lo.SomeBy(strings.Split(*faultsFlag, ","), func(word string) bool { return strings.Contains(name, word) })
	})
}

// newPlots has each fault once, in an order and with sizes that the seed decides.
func newPlots(seed uint64) (*world, map[string]*plot) {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0x666978)), gates: "SpotToSpotConsolidation=false"}
	w.addClass("main")
	w.addDaemonSet("cni", "100m", "128Mi").Spec.Template.Spec.PriorityClassName = "system-node-critical"
	faults, plots := faults(), map[string]*plot{}
	for i, drawn := range w.Perm(len(faults)) {
		p := &plot{world: w, name: fmt.Sprintf("plot%02d", i), fault: faults[drawn]}
		p.pool = NodePool(p.name, "main", In(corev1.LabelArchStable, "amd64"), In(awsv1.LabelInstanceCPU, "2", "4"))
		setAside(p.pool)
		// On a busy machine Karpenter may launch twice for one pod, and the spare node must not stay in the bill.
		p.pool.Spec.Disruption.ConsolidateAfter, p.pool.Spec.Disruption.ConsolidationPolicy = karpv1.MustParseNillableDuration("0s"), karpv1.ConsolidationPolicyWhenEmpty
		if plant := heldNodes[p.fault]; plant != nil {
			p.pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
			p.require(In(awsv1.LabelInstanceCPU, "8"))
			plant(p)
		} else if stuckPods[p.fault](p); w.chance(35) {
			// A fix that changed the pool for the worse would strand this one.
			w.deployments = append(w.deployments, p.pods("bystander", 1, requesting("500m", "512Mi"), Selecting(corev1.LabelArchStable, "amd64")))
		}
		w.pools, plots[p.name] = append(w.pools, p.pool), p
	}
	return w, plots
}

func (p *plot) pods(role string, replicas int32, options ...PodOption) *appsv1.Deployment {
	workload := Pods(p.name+"-"+role, replicas, append([]PodOption{requesting(pick(p.world, "500m", "750m"), "1Gi"), Selecting(teamKey, p.name)}, options...)...)
	workload.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: teamKey, Value: p.name, Effect: corev1.TaintEffectNoSchedule}}
	return workload
}

func (p *plot) deploy(least, most int, options ...PodOption) *appsv1.Deployment {
	workload := p.pods("app", p.between(least, most), options...)
	p.deployments = append(p.deployments, workload)
	return workload
}

// require takes the place of the pool's requirement for that key.
func (p *plot) require(wanted karpv1.NodeSelectorRequirementWithMinValues) {
	spec := &p.pool.Spec.Template.Spec
	spec.Requirements = append(lo.Reject(spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues, _ int) bool { return r.Key == wanted.Key }), wanted)
}

func (p *plot) allowSmaller() { p.require(In(awsv1.LabelInstanceCPU, "2", "4", "8")) }

func (p *plot) drift() { p.pool.Spec.Template.Labels["release"] = "next" }

func (p *plot) guard(workload *appsv1.Deployment) {
	workload.Spec.Template.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
}

func (p *plot) close(reason karpv1.DisruptionReason) {
	p.pool.Spec.Disruption.Budgets = append(p.pool.Spec.Disruption.Budgets, karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{reason}})
}
