package budgets_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
)

// It is Wednesday noon in UTC.
var now = time.Date(2026, time.March, 4, 21, 0, 0, 0, time.FixedZone("Tokyo", 9*60*60))

func TestBudgets(t *testing.T) {
	const weekdays = `{nodes: "0", schedule: "0 0 * * mon-fri", duration: 24h}`
	for written, want := range map[string]string{
		`[]`:                           "no budget limits it",
		`[{nodes: 10%}]`:               "10% at a time",
		`[{nodes: 50%}, {nodes: "3"}]`: "3 at a time",
		`[{nodes: "0", reasons: [Empty, Underutilized]}]`:                          "no budget limits it",
		`[{nodes: "5"}, {nodes: 0%, reasons: [Drifted]}]`:                          "none for as long as budgets[1] stands",
		`[` + weekdays + `]`:                                                       "none before Sat 00:00 UTC (budgets[0])",
		`[` + weekdays + `, {nodes: "0", schedule: "0 23 * * fri", duration: 3h}]`: "none before Sat 02:00 UTC (budgets[0])",
		`[` + weekdays + `, {nodes: "0"}]`:                                         "none for as long as budgets[0] stands",
		`[{nodes: "0", schedule: "@daily", duration: 24h}]`:                        "none for as long as budgets[0] stands",
		`[{nodes: "0", schedule: "0 0 1 3 *", duration: 720h}]`:                    "none before Tue 31 Mar 00:00 UTC (budgets[0])",
		`[{nodes: "2"}, {nodes: "0", schedule: "0 18 * * *", duration: 1h}]`:       "2 at a time, and none from Wed 18:00 UTC (budgets[1])",
		`[{nodes: "1", reasons: [Empty], schedule: "61 * * * *", duration: 1h0m}]`: "none, as budgets[0] cannot be read",
	} {
		var pool karpv1.NodePool
		lo.Must0(yaml.Unmarshal([]byte(written), &pool.Spec.Disruption.Budgets))
		NewWithT(t).Expect(budgets.Allowed(&pool, 40, karpv1.DisruptionReasonDrifted, now).Describe(now)).To(Equal(want), written)
	}
}

func TestEveryBlockerIsFoundAndAGracePeriodOverridesThoseOfPods(t *testing.T) {
	g := NewWithT(t)
	meta := func(name, doNotDisrupt string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "pay", Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{karpv1.DoNotDisruptAnnotationKey: doNotDisrupt}}
	}
	budget := func(name, app string, allowed int32) *policyv1.PodDisruptionBudget {
		return &policyv1.PodDisruptionBudget{ObjectMeta: meta(name, ""), Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	}
	started := corev1.PodStatus{StartTime: &metav1.Time{Time: now.Add(-2 * time.Hour)}}
	pods := []*corev1.Pod{{ObjectMeta: meta("job", "true")}, {ObjectMeta: meta("lapsed", "1h"), Status: started},
		{ObjectMeta: meta("ledger", "")}, {ObjectMeta: meta("web", "")}, {ObjectMeta: meta("twice", "")}}
	pdbs := lo.Must(pdb.NewLimits(t.Context(), snapshot.Of(budget("ledger", "ledger", 0), budget("web", "web", 1), budget("a", "twice", 1), budget("b", "twice", 1))))

	blockers := budgets.Blockers(&corev1.Node{ObjectMeta: meta("node", "true")}, pods, pdbs, now)
	g.Expect(lo.Map(blockers, func(b budgets.Blocker, _ int) string { return b.String() })).To(HaveExactElements(
		"do-not-disrupt on the node", "do-not-disrupt on pod pay/job", "PodDisruptionBudget pay/ledger",
		"PodDisruptionBudget pay/a, which shares a pod with another", "PodDisruptionBudget pay/b, which shares a pod with another"))
	claim := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{TerminationGracePeriod: &metav1.Duration{Duration: time.Hour}}}
	g.Expect(lo.Map(blockers, func(b budgets.Blocker, _ int) bool { return lo.T2(b.OverriddenAfter(claim)).B })).To(HaveExactElements(false, true, true, true, true))
}
