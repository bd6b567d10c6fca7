package node_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

var thursday = time.Date(2026, time.December, 31, 21, 0, 0, 0, time.UTC)

func poolWith(t *testing.T, spec string) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "main"}}
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	NewWithT(t).Expect(yaml.Unmarshal([]byte(spec), &pool.Spec)).To(Succeed())
	return pool
}

func TestWhyARemovalWasAllowed(t *testing.T) {
	for _, c := range []struct {
		spec       string
		removal    nodecause.Removal
		says       string
		surprising bool
	}{
		{`disruption: {budgets: [{nodes: "0", reasons: [Underutilized]}]}`, nodecause.RemovedDrifted, "only for the reasons [Underutilized]", true},
		{`disruption: {budgets: [{nodes: "0", schedule: "0 9 * * *", duration: 8h}]}`, nodecause.RemovedConsolidated, `only for 8h from "0 9 * * *", in UTC`, true},
		{`disruption: {budgets: [{nodes: "1%"}]}`, nodecause.RemovedEmpty, "1%, which rounds up", false},
		{`disruption: {budgets: [{nodes: "0"}]}`, nodecause.RemovedExpired, "Expiry heeds no disruption budget", true},
		{`disruption: {budgets: [{nodes: "0"}]}`, nodecause.RemovedDrifted, "they have changed", false},
		{`disruption: {consolidationPolicy: WhenEmpty}`, nodecause.RemovedDrifted, "govern only consolidation", true},
		{`template: {spec: {terminationGracePeriod: 30m}}`, nodecause.RemovedDrifted, "terminationGracePeriod of 30m.", true},
		{`{}`, nodecause.RemovedSpotInterrupted, "two minutes", false},
	} {
		g, p := NewWithT(t), nodecause.WhyAllowed(poolWith(t, c.spec), 3, c.removal, thursday)
		g.Expect(strings.Join(p.Facts, " ")).To(ContainSubstring(c.says))
		g.Expect(p.Surprising).To(Equal(c.surprising), c.spec)
	}
}

func TestTheFixForAWindowClosesExactlyTheRestOfTheWeek(t *testing.T) {
	for _, schedule := range []string{"0 1 * * mon", "30 22 * * 1-5", "@daily", "0 23 * * sat"} {
		g, before := NewWithT(t), poolWith(t, `disruption: {budgets: [{nodes: "35%", duration: 4h, schedule: "`+schedule+`"}]}`)
		after := before.DeepCopy()
		g.Expect(yaml.Unmarshal(nodecause.WhyAllowed(before, 3, nodecause.RemovedDrifted, thursday).Fixes[0].Patches[0].Merge, after)).To(Succeed())
		for at := thursday; at.Before(thursday.AddDate(0, 0, 8)); at = at.Add(30 * time.Minute) {
			outside := budgets.Allowed(before, 3, karpv1.DisruptionReasonDrifted, at).Budget < 0
			g.Expect(budgets.Allowed(after, 3, karpv1.DisruptionReasonDrifted, at).Closed()).To(Equal(outside), "%s at %s", schedule, at)
		}
	}
}
