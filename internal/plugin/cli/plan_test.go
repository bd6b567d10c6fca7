package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

const plannedPool = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: main
  annotations: {plumbline/template-sync: Report}
spec:
  template:
    metadata:
      labels: {team: a}
      annotations: {owner: ops}
    spec:
      expireAfter: Never
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}
      requirements: [{key: tier, operator: In, values: [gold]}]
      taints: [{key: dedicated, value: a, effect: NoSchedule}]
      startupTaints: [{key: cni, effect: NoSchedule}]
  disruption: {consolidateAfter: Never, consolidationPolicy: WhenEmpty, budgets: [{nodes: "1"}]}
`

func plannedCluster() client.Reader {
	pool := templatetest.Pool(apis.Report)
	pool.Spec.Disruption.ConsolidationPolicy, pool.Spec.Disruption.Budgets = "WhenEmpty", nil
	claim, node := templatetest.Launch(pool)
	return fake.NewClientBuilder().WithObjects(pool, templatetest.Class("AL2023", ""), claim, node).Build()
}

func TestPlanPrintsEachFormat(t *testing.T) {
	g, relabelled := NewWithT(t), strings.Replace(plannedPool, "team: a", "team: b", 1)
	run := func(stdin string, args ...string) result {
		return execute(t, plannedCluster(), stdin, append([]string{"plan", "--controller", "plumbline", "-f", "-"}, args...)...)
	}
	g.Expect(run(plannedPool)).To(And(HaveField("Code", exitClean), HaveField("Stdout", HaveSuffix("\n0 to replace, 0 to edit, 0 to delete, 0 unknown, 1 kept.\n"))))
	g.Expect(run(relabelled)).To(Equal(result{Code: exitFindings, Stdout: `NodePool main: spec.disruption.budgets is added
NodePool main: spec.template.metadata.labels.team, a -> b
  Replace  1 node (node): spec.template.metadata.labels is part of the pool's hash.
  Cheaper  With plumbline/template-sync: InPlace, 1 would be edited instead.
Stalled  1 node in main, for good, by the state of NodeClaim claim, for which Karpenter does not disrupt it.
Pace     main: 1 at a time.

1 to replace, 0 to edit, 0 to delete, 0 unknown, 0 kept.
`}))
	g.Expect(run(relabelled, "-o", "markdown").Stdout).To(And(HavePrefix("### Karpenter plan: this replaces 1 node\n"), ContainSubstring("\n- **Pace:** `main`: `1 at a time`.\n")))
	g.Expect(run(relabelled, "-o", "json").Stdout).To(And(Not(MatchRegexp(`s": null`)), WithTransform(func(s string) string { return strings.Join(strings.Fields(s), "") }, And(
		HavePrefix(`{"apiVersion":"plumbline/v1","kind":"Plan",`), ContainSubstring(`"strandedPods":[]`),
		ContainSubstring(`"nodes":[{"name":"node","nodeClaim":"claim","nodePool":"main","action":"Replace","already":false,"estimated":false,`+
			`"reasons":[{"kind":"NodePool","name":"main","field":"spec.template.metadata.labels.team","message":"`)))))
}

func TestPlanExitsTwoWhenItCannotRun(t *testing.T) {
	for _, c := range []struct{ args, stdin, want string }{
		{"plan", "", "nothing to plan"},
		{"plan nodes.yaml", "", "pass a file with -f"},
		{"plan --delete main", "", "write KIND/NAME"},
		{"plan --delete nodepool/mian", "", `no NodePool "mian"`},
		{"plan --delete NodePools.karpenter.sh/main -f -", plannedPool, "both in <stdin>:1 and in --delete"},
		{"plan -f - --controller mine", plannedPool, "use official or plumbline"},
		{"plan -f -", plannedPool + "  limits: [\n", "<stdin>:"},
		{"plan -f -", plannedPool + "---\n" + strings.Replace(plannedPool, "ops", "dev", 1), "NodePool main is given twice"},
		{"plan -f -", "{apiVersion: v1, kind: ConfigMap}", "found no NodePool, EC2NodeClass, NodeOverlay, workload or PodDisruptionBudget in <stdin>"},
	} {
		NewWithT(t).Expect(execute(t, plannedCluster(), c.stdin, strings.Fields(c.args)...)).To(And(
			HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", ContainSubstring(c.want))), c.args)
	}
}

func TestMarkdownIsBoundedAndKeepsTextAsText(t *testing.T) {
	g := NewWithT(t)
	const hostile = "``` @all <img src=x>\n# [link](x) | \x1b[31m"
	many := lo.Times(2000, func(i int) string { return fmt.Sprint(i, strings.Repeat(hostile, 50)) })
	markdown := new(app).planMarkdown(plan.Plan{
		Objects: lo.Map(many, func(s string, _ int) plan.ObjectChange {
			return plan.ObjectChange{Object: diagnose.Object{Kind: diagnose.KindPool, Name: s}, Operation: plan.Created}
		}),
		StrandedPods: lo.Map(many, func(s string, _ int) plan.StrandedPod {
			return plan.StrandedPod{Workload: diagnose.Pool(s), CausedBy: diagnose.Pool(many[0]), Message: s}
		}),
		Refused:  lo.Map(many, func(s string, _ int) plan.Refusal { return plan.Refusal{Message: s} }),
		Blocked:  lo.Map(many, func(s string, _ int) plan.Blocked { return plan.Blocked{Message: s} }),
		Pace:     lo.Map(many, func(s string, _ int) plan.Pace { return plan.Pace{Message: s} }),
		Stalls:   lo.Map(many, func(s string, _ int) plan.Stall { return plan.Stall{NodePool: s, Source: diagnose.Pool(s).At(s)} }),
		Restless: lo.Map(many, func(s string, _ int) plan.Restless { return plan.Restless{Message: s} }),
		Restarts: lo.Map(many, func(s string, _ int) plan.Restart { return plan.Restart{Object: diagnose.Pool(s), Down: true} }),
		NewNodes: lo.Map(many, func(s string, _ int) plan.NewNode { return plan.NewNode{NodePool: s, InstanceType: s} }),
		Notes:    many,
	})
	g.Expect(len(markdown)).To(BeNumerically("<=", longestMarkdown))
	g.Expect(markdown).To(And(ContainSubstring("2000 pods stranded"), ContainSubstring("**Stranded:**"), HaveSuffix("</details>\n"), Not(ContainSubstring("\x1b"))))
	spans := regexp.MustCompile("`` ([^`]|`[^`])*? ``")
	for line := range strings.Lines(markdown) {
		g.Expect(spans.ReplaceAllString(line, "")).NotTo(ContainSubstring("@all"), "code spans hold it all")
		if strings.HasPrefix(line, "|") {
			g.Expect(strings.Count(line, "|")).To(Equal(4), "a bar would end its cell")
		}
	}
}

func TestTheBillIsForAMonthAndNeverAGuess(t *testing.T) {
	for want, bill := range map[string]plan.Bill{
		"$1,104 -> $276 a month (-75%), at the controller's prices.":                                               {Today: new(1.512), Before: new(1.512), After: new(0.378), Change: new(-1.134)},
		"$0 -> $73 a month, at the controller's prices. Today it is $730, and would move without this change too.": {Today: new(1.0), Before: new(0.0), After: new(0.1), Change: new(0.1)},
		"$73 a month less, at the controller's prices. The total is not known: there is no price for 1 node.":      {Change: new(-0.1), Doubt: "there is no price for 1 node"},
		"Not known: the rehearsal did not finish.":                                                                 {Today: new(1.0), Doubt: "the rehearsal did not finish"},
	} {
		bill.Source = prices.Controller
		NewWithT(t).Expect(new(app).planText(plan.Plan{Bill: bill})).To(ContainSubstring("\nBill     " + want + "\n"))
	}
}

func TestProgressLeavesNoTrace(t *testing.T) {
	g, out := NewWithT(t), gbytes.NewBuffer()
	progress := startProgress(out, true, 0)
	progress.report("Finding nodes")
	g.Eventually(out, "1m").Should(gbytes.Say("Finding nodes"))
	progress.stop()
	g.Expect(string(out.Contents())).To(HaveSuffix("\r\x1b[K"))
}
