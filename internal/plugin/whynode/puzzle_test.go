package whynode_test

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// someFamilies is a tenth of the catalogue, which takes a tenth of the time.
var someFamilies = sync.OnceValue(func() *instancetypes.Provider {
	kept := regexp.MustCompile(`^(t3|t4g|c5|m5|r5|c6a|m6a|c6i|r6i|c6g|r6g|m7a|x2gd|x8g|g4dn)\.(nano|medium|large|xlarge|[248]xlarge)$`)
	return instancetypes.New(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool { return kept.MatchString(string(info.InstanceType)) }), nil)
})

// puzzle is a fleet as an API server would store it, with a controller, and with another team's idle and tainted node.
type puzzle struct {
	*Fleet
	pool *karpv1.NodePool
}

func newPuzzle(types ...string) *puzzle {
	p := &puzzle{Fleet: New(someFamilies())}
	p.ReadyClass()
	(&scene{Fleet: p.Fleet}).controller("FEATURE_GATES", "SpotToSpotConsolidation=false")
	p.pool = p.poolOf("main", types...)
	theirs := p.poolOf("theirs", "m5.4xlarge")
	theirs.Spec.Template.Spec.Taints, theirs.Spec.Disruption.ConsolidateAfter = templatetest.Taints("team:NoSchedule"), karpv1.MustParseNillableDuration("Never")
	p.Node(theirs, "idle", "m5.4xlarge", Zones[0])
	return p
}

func (p *puzzle) poolOf(name string, types ...string) *karpv1.NodePool {
	pool := p.Pool(name)
	pool.Spec.Template.Spec.Requirements[1], pool.Spec.Template.Spec.ExpireAfter = In(corev1.LabelInstanceTypeStable, types...), karpv1.MustParseNillableDuration("720h")
	return pool
}

// nodes adds n0, n1 and so on, in one zone after another.
func (p *puzzle) nodes(count int, instanceType string) []Machine {
	return lo.Times(count, func(i int) Machine { return p.Node(p.pool, fmt.Sprint("n", i), instanceType, Zones[i%len(Zones)]) })
}

// market gives the controller prices, with spot at about a third, and takes some types out of stock.
func (p *puzzle) market(t testing.TB, refused ...string) {
	var rows []prices.Row
	for _, it := range lo.Must(someFamilies().InstanceTypes(instancetypes.WithDefaults(t.Context()), p.Class)) {
		for _, o := range it.Offerings {
			row := prices.Row{Offering: instancetypes.OfferingOf(it, o), Hourly: o.Price, Available: o.Available && !lo.Contains(refused, it.Name)}
			if !instancetypes.IsPrice(row.Hourly) {
				row.Hourly, row.Available = 0, false
			} else if row.CapacityType == karpv1.CapacityTypeSpot {
				row.Hourly *= 0.3 + float64(crc32.ChecksumIEEE([]byte(it.Name))%100)/2000
			}
			rows = append(rows, row)
		}
	}
	p.Prices = prices.NewList(prices.Controller, rows)
}

func (p *puzzle) spot(machines []Machine) []Machine {
	for _, m := range machines {
		m.Claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot
	}
	return machines
}

// protect gives an app of one pod a budget that never allows its eviction.
func (p *puzzle) protect(app string) {
	p.Budget(app, app, 0)
	budget := lo.LastOrEmpty(p.Objects).(*policyv1.PodDisruptionBudget)
	budget.Spec.MinAvailable, budget.Status = new(intstr.FromInt32(1)), policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
}

func (p *puzzle) event(age time.Duration, claim, reason, message string) {
	p.Objects = append(p.Objects, &corev1.Event{Namespace: "default", Name: fmt.Sprint("event-", len(p.Objects)), Reason: reason, Message: message,
		InvolvedObject: corev1.ObjectReference{Kind: "NodeClaim", Name: claim}, LastTimestamp: metav1.NewTime(time.Now().Add(-age))})
}

// refuse records an attempt to replace a node, for which EC2 had no instance.
func (p *puzzle) refuse(m Machine, age time.Duration) {
	replacement := fmt.Sprint("main-", len(p.Objects))
	p.event(age+15*time.Second, m.Claim.Name, "ConsolidationCandidate", "Consolidation candidate: replace")
	p.event(age, replacement, "InsufficientCapacityError", "NodeClaim "+replacement+" event: creating instance, insufficient capacity, with fleet error(s), "+
		"InsufficientInstanceCapacity: Cannot launch it in us-east-1b.; InsufficientInstanceCapacity: Cannot launch it in us-east-1a.")
}

func apart(app string) func(*corev1.PodTemplateSpec) {
	return func(t *corev1.PodTemplateSpec) { t.Spec.Affinity = Apart(app, corev1.LabelHostname) }
}

func preferablyApart(app string) func(*corev1.PodTemplateSpec) {
	term := Apart(app, corev1.LabelHostname).PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: term}}}}
	}
}

func selecting(key, value string) func(*corev1.PodTemplateSpec) {
	return func(t *corev1.PodTemplateSpec) { t.Spec.NodeSelector = map[string]string{key: value} }
}

// solution is what `why node/n0` must say.
type solution struct {
	// cause is the first, and words are in some reason.
	cause nodecause.Cause
	words string
	// fixes has words of each fix in turn. The owner's choices are left out.
	fixes []string
	// waste is a share of the node's price.
	waste float64
}

// A riddle is a puzzle's instance types, the rest of it, and its solution.
type riddle struct {
	types   []string
	arrange func(*puzzle)
	want    solution
}

func solve(t *testing.T, riddles map[string]riddle) {
	for name, c := range riddles {
		t.Run(name, func(t *testing.T) {
			g, p := NewWithT(t), newPuzzle(c.types...)
			c.arrange(p)
			report := search(t, p.Fleet, "node/n0")
			answer := report.Nodes[0]
			fixes := lo.Filter(answer.Fixes, func(fix whynode.Fix, _ int) bool { return fix.Choice == "" })
			said := fmt.Sprintf("%s\n%s\n%s\nwaste %v", answer.Summary, strings.Join(lo.Map(answer.Reasons, func(r nodecause.Reason, _ int) string { return fmt.Sprint(r.Cause, ": ", r.Message) }), "\n"),
				strings.Join(lo.Map(answer.Fixes, func(fix whynode.Fix, _ int) string { return fmt.Sprint(fix.Choice, "> ", fix.Text, fix.Unrehearsed) }), "\n"), lo.FromPtr(answer.Waste)/lo.FromPtr(answer.Price))
			defer func() {
				if t.Failed() {
					t.Log(said)
				}
			}()
			g.Expect(answer.Cause).To(Equal(c.want.cause))
			g.Expect(nodecause.Sentences(answer.Reasons)).To(ContainSubstring(c.want.words))
			g.Expect(lo.Map(fixes, func(fix whynode.Fix, _ int) string { return fix.Text })).To(HaveLen(len(c.want.fixes)))
			for i, words := range c.want.fixes {
				g.Expect(fixes[i].Text).To(ContainSubstring(words))
				g.Expect(fixes[i].Rehearsed).To(Or(HaveField("RemovedNodes", BeNumerically(">", 0)), HaveField("Hourly", HaveValue(BeZero()))))
			}
			g.Expect(answer.Waste).To(HaveValue(BeNumerically("~", c.want.waste**answer.Price, 0.02**answer.Price)))
			g.Expect(said).NotTo(Or(ContainSubstring("theirs"), ContainSubstring("team")), "another team's pool is no place for the pods")
			g.Expect(append(report.Unsearched, report.Unrehearsed...)).To(BeEmpty())
		})
	}
}
