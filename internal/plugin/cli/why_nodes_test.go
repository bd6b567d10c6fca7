package cli

import (
	"encoding/json"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// heldFleet has a node that a budget for pods holds, a spot node, a claim whose launch fails, and a removal on record.
func heldFleet() client.Reader {
	f := fleettest.New(fleettest.Catalog())
	pool, cheap := f.Pool("main"), f.Pool("cheap")
	cheap.Spec.Template.Spec.Requirements[0].Values = []string{karpv1.CapacityTypeSpot}
	f.Pod(f.Node(pool, "held", "m5.2xlarge", fleettest.Zones[0]), "web", "cpu=1").Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "main"}
	f.Budget("web", "web", 0)
	spot := f.Node(cheap, "spot", "m5.2xlarge", fleettest.Zones[0])
	spot.Claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot
	f.Pod(spot, "job", "cpu=1").Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "cheap"}
	failing := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "failing"}}
	failing.StatusConditions().SetUnknownWithReason(karpv1.ConditionTypeLaunched, "Unauthorized", "no\x1b[2J")
	event := func(name, reason, message string, about corev1.ObjectReference) *corev1.Event {
		return &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Annotations: map[string]string{apis.RemovedNodeAnnotation: name}},
			Reason: reason, Message: message, InvolvedObject: about, LastTimestamp: metav1.Now()}
	}
	builder := fake.NewClientBuilder().WithObjects(f.Objects...).WithObjects(failing,
		event("gone", apis.ReasonNodeRemoved, "Node gone was removed: Expired.", corev1.ObjectReference{Kind: "NodePool", Name: "main"}),
		event("word", "Unconsolidatable", "Can't replace with a cheaper node", corev1.ObjectReference{Kind: "NodeClaim", Name: spot.Claim.Name, UID: spot.Claim.UID}))
	for field, of := range map[string]func(*corev1.Event) string{
		"reason":              func(e *corev1.Event) string { return e.Reason },
		"involvedObject.kind": func(e *corev1.Event) string { return e.InvolvedObject.Kind },
		"involvedObject.name": func(e *corev1.Event) string { return e.InvolvedObject.Name },
	} {
		builder.WithIndex(&corev1.Event{}, field, func(o client.Object) []string { return []string{of(o.(*corev1.Event))} })
	}
	return builder.Build()
}

func TestWhyForNodes(t *testing.T) {
	cluster := heldFleet()
	for target, c := range map[string]struct {
		code int
		want string
	}{
		"node/held": {exitClean, `^held: It stays. Otherwise Karpenter would replace it with one as cheap as c6g.large.\n  Cause  PodDisruptionBudget shop/web .*\n` +
			`  Fix    Let PodDisruptionBudget shop/web allow one eviction.*\n +Rehearsed: .* saves \$0.32 an hour.*\n +kubectl patch .*\n` +
			`  Waste  \$0.316 of its \$0.384 an hour, at Karpenter's built-in.*\n  Node .*\n  From .*\n\nNot known from here`},
		"no/spot":                        {exitClean, `(?s)cannot be told from here.*The controller said, .* ago: Can't replace with a cheaper node`},
		"nodeclaim.karpenter.sh/failing": {exitFindings, `The launch fails with Unauthorized: no\\x1b\[2J`},
		"nodes":                          {exitFindings, `^failing: (?s:.*)\nStarting +Launch \(stuck\) +1 .*\nRunning +PodDisruptionBudget +1 +\$0.32 .*\nRunning +SpotToSpot +1 +unknown `},
		"NodePools/main":                 {exitClean, `(?s)Limits:\n  - none.*Budgets now:\n  - Empty: 100% at a time.*Recent removals:\n  - .* ago: Node gone was removed`},
		"node/gone":                      {exitClean, `^node/gone no longer exists.\n\nRecent removals:\n.*Expired`},
		"node/never":                     {exitFailed, `^error: there is no node "never"`},
		"nodepool/never":                 {exitFailed, `^error: there is no nodepool "never"`},
		"nodeclaim/":                     {exitFailed, `no name after the slash`},
	} {
		got := execute(t, cluster, "", "why", target)
		t.Log("\n" + got.Stdout)
		NewWithT(t).Expect(got.Stdout+got.Stderr).To(MatchRegexp(c.want), target)
		NewWithT(t).Expect(got.Code).To(Equal(c.code), target)
	}
}

func TestWhyGivesLikeNodesOneAnswer(t *testing.T) {
	s := newStory()
	s.ReadyClass()
	s.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "c6a.2xlarge")
	s.pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("720h")
	nodes := lo.Times(3, func(i int) fleettest.Machine {
		return s.Node(s.pool, fmt.Sprint("n", i), "c6a.2xlarge", fleettest.Zones[i])
	})
	s.Deployment("db", nodes, func(t *corev1.PodTemplateSpec) { t.Spec.Affinity = fleettest.Apart("db", corev1.LabelHostname) }, "cpu=1")
	s.expect(t, exitClean, `^n0 and 2 like it: It stays.\n  Cause  NodePool main does not allow c6a.large.*\n  Fix    Allow c6a.large in NodePool main.\n`+
		` +Rehearsed: it restarts 3 running pods and replaces 3 nodes. It saves \$0.69 an hour.*\n +kubectl patch nodepool main (?s:.*)\nRunning +PoolRequirement +3 +\$0.69 `, "nodes")
	s.expect(t, exitClean, `NoCheaperType +3 +unknown (?s:.*)3 nodes were not searched .*: kubectl plumbline why nodepool/main\n`, "nodes", "--search-for=1ns")
	s.expect(t, exitClean, `\n  Next   There was no time to search .* add --search-for 2m.\n`, "node/n0", "--search-for=1ns")
	s.expect(t, exitFailed, `--search-for must not be negative`, "nodes", "--search-for=-1s")
}

func TestWhyForNodesAsJSON(t *testing.T) {
	g := NewWithT(t)
	var document map[string]any
	g.Expect(json.Unmarshal([]byte(execute(t, heldFleet(), "", "why", "node/held", "-o", "json").Stdout), &document)).To(Succeed())
	g.Expect(document).To(And(HaveKeyWithValue("apiVersion", "plumbline/v1"), HaveKeyWithValue("kind", "WhyNodes"), HaveKey("unknowns"),
		HaveKeyWithValue("nodes", ConsistOf(And(HaveKeyWithValue("name", "held"), HaveKeyWithValue("verdict", "Keep"), HaveKeyWithValue("stuck", false),
			HaveKeyWithValue("reasons", ConsistOf(And(HaveKeyWithValue("kind", "PodDisruptionBudget"), HaveKeyWithValue("namespace", "shop"), HaveKey("fix"), HaveKey("cost")))))))))
}

func TestWhyCompletesNodes(t *testing.T) {
	NewWithT(t).Expect(execute(t, heldFleet(), "", "__complete", "why", "nodepool/m").Stdout).To(HavePrefix("nodepool/cheap\nnodepool/main\n"))
}
