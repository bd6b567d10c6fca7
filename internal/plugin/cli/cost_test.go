package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// oversized has one small pod on a large node, in a pool that never consolidates.
func oversized() *fleettest.Fleet {
	f := fleettest.New(fleettest.Catalog())
	f.ReadyClass()
	pool := f.Pool("main")
	pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.large", "m5.2xlarge")
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
	f.Pod(f.Node(pool, "roomy", "m5.2xlarge", fleettest.Zones[0]), "web", "cpu=1")
	return f
}

func TestCost(t *testing.T) {
	g, cluster := NewWithT(t), oversized().Reader()
	got := executeOnce(t, cluster, "", "cost")
	t.Log("\n" + got.Stdout)
	g.Expect(got.Code).To(Equal(exitClean), got.Stderr)
	g.Expect(got.Stdout).To(And(
		HavePrefix("Bill     $280 a month ($0.38 an hour) for 1 node. Pods request 9%, DaemonSets 0%, and 91% stands idle.\nFloor    $35 a month"),
		ContainSubstring("Karpenter's built-in on-demand prices: EC2's, without your discounts"),
		MatchRegexp(`\nmain +\$280 +\$25 +\$0 +\$255 +\$35 +1\n`), MatchRegexp(`\nuse1-az1 +\$280 `),
		ContainSubstring("\n1. $210 a month "), ContainSubstring("kubectl patch nodepool main --type merge -p '"), ContainSubstring("restarts 1 running pod"),
		Not(ContainSubstring("█"))))

	args := []string{"cost", "-o", "json"}
	got = executeOnce(t, cluster, "", args...)
	var document map[string]any
	g.Expect(json.Unmarshal([]byte(got.Stdout), &document)).To(Succeed())
	g.Expect(document).To(And(HaveKeyWithValue("kind", "Cost"), HaveKeyWithValue("hourly", 0.384), HaveKeyWithValue("floor", BeNumerically("~", 0.384/7.91, 1e-5)),
		HaveKeyWithValue("nodePools", ConsistOf(And(HaveKeyWithValue("name", "main"), HaveKeyWithValue("hourly", 0.384)))),
		HaveKeyWithValue("namespaces", ConsistOf(And(HaveKeyWithValue("name", "shop"), HaveKeyWithValue("hourly", 0.384)))),
		HaveKeyWithValue("savings", ConsistOf(And(HaveKeyWithValue("kind", "NodePool"), HaveKeyWithValue("namespace", ""), HaveKeyWithValue("name", "main"),
			HaveKey("message"), HaveKeyWithValue("hourly", 0.288), HaveKeyWithValue("patch", HaveKeyWithValue("spec", HaveKey("disruption"))))))))
	expectTheSameFromASnapshot(t, cluster, got, "", args)
}

// listOnly has only the verb that the documented role gives for most kinds.
type listOnly struct{ client.Reader }

func (listOnly) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewForbidden(schema.GroupResource{}, key.Name, errors.New("no get"))
}

func TestCostRehearsesABudgetThatItMayOnlyList(t *testing.T) {
	f := oversized()
	f.Objects[1].(*karpv1.NodePool).Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	f.Budget("web", "web", 0)
	budget := lo.LastOrEmpty(f.Objects).(*policyv1.PodDisruptionBudget)
	budget.Spec.MinAvailable, budget.Status = new(intstr.FromInt32(1)), policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
	f.Objects = slices.DeleteFunc(f.Objects, func(o client.Object) bool { _, isPod := o.(*corev1.Pod); return isPod })
	f.Deployment("web", []fleettest.Machine{{Claim: f.Objects[2].(*karpv1.NodeClaim), Node: f.Objects[3].(*corev1.Node)}}, nil, "cpu=1")
	NewWithT(t).Expect(executeOnce(t, listOnly{fake.NewClientBuilder().WithObjects(f.Objects...).Build()}, "", "cost").Stdout).To(ContainSubstring("1. $210 a month  PodDisruptionBudget shop/web"))
}

func TestCostWithNothingToAddUp(t *testing.T) {
	g, f := NewWithT(t), oversized()
	f.Objects[2].GetLabels()[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot
	g.Expect(executeOnce(t, f.Reader(), "", "cost").Stdout).To(And(HavePrefix("Bill     Not known"), ContainSubstring("1 node with no known price (spot m5.2xlarge)"), Not(ContainSubstring("$"))))
	f.Objects = f.Objects[:2]
	g.Expect(executeOnce(t, f.Reader(), "", "cost").Stdout).To(HavePrefix("Bill     Nothing"))
	g.Expect(executeOnce(t, f.Reader(), "", "cost", "-o", "json").Stdout).To(And(ContainSubstring(`"floor": 0,`), Not(MatchRegexp(`s": null`))))
	g.Expect(executeOnce(t, f.Reader(), "", "cost", "--search-for=-1s").Code).To(Equal(exitFailed))
}

func TestCostTablesAddUpInWholeDollars(t *testing.T) {
	g, whole := NewWithT(t), cost.Split{}
	parts := lo.Times(30, func(i int) cost.Part {
		// Each third is $0.49 a month.
		part := cost.Part{Name: fmt.Sprint(i), Split: cost.Split{Hourly: 2013, Requested: 671, DaemonSets: 671, Idle: 671}}
		whole.Add(part.Split)
		return part
	})
	table, sum := newCostTable("Namespace", whole, parts), 0
	for _, r := range table.rows {
		dollars := lo.Map(r.cells, func(cell string, _ int) int { return lo.Must(strconv.Atoi(cell[1:])) })
		g.Expect(lo.Sum(dollars[1:])).To(Equal(dollars[0]))
		sum += dollars[0]
	}
	g.Expect(sum).To(Equal(44))
	g.Expect(table.rows[mostRows].name).To(Equal("20 more"))
}

func TestCostKeepsUsersTextAsText(t *testing.T) {
	const theirs = "@team <b>|`x`\n```\n\x1b[2J"
	g, a := NewWithT(t), newApp(genericiooptions.NewTestIOStreamsDiscard())
	part := cost.Part{Name: theirs, Split: cost.Split{Hourly: 4e6, Requested: 2e6, DaemonSets: 1e6, Idle: 1e6}}
	saving := cost.Saving{ID: 1, Message: theirs, Overlaps: []int{2}, Fix: diagnose.Fix{Text: theirs, Cost: theirs, Commands: []string{"kubectl " + theirs}}}
	r := cost.Report{Split: part.Split, Nodes: 1, NodePools: []cost.Pool{{Part: part}}, Namespaces: []cost.Part{part}, FloorDoubt: theirs,
		Savings: []cost.Saving{saving}, Searched: true, Unsearched: []string{theirs}, LeftOut: []string{theirs}, Unknowns: []string{theirs}}

	g.Expect(a.costText(r, true)).To(And(Not(ContainSubstring("\x1b")), Not(ContainSubstring("\n```")), ContainSubstring("It overlaps with 2"),
		ContainSubstring(strings.Repeat("█", 12)+strings.Repeat("▒", 6)+strings.Repeat("░", 6)+"\n")))
	outsideCode := regexp.MustCompile("(?m)^```sh\n.*\n```$|`` .*? ``").ReplaceAllString(a.costMarkdown(r), "")
	g.Expect(outsideCode).NotTo(MatchRegexp("@team|<b>|```|[^\\\\]\\$"))

	saving.Fix.Commands = []string{strings.Repeat("x", 20_000)}
	r.Savings = lo.Times(8, func(int) cost.Saving { return saving })
	g.Expect(a.costMarkdown(r)).To(And(WithTransform(func(s string) int { return len(s) }, BeNumerically("<", 65_536)), ContainSubstring("and 6 more")))
}
