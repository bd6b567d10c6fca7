package cli

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/apis"
)

// rollingScene has two drifted nodes, of which the second is in a later zone.
func rollingScene(image, record string) *statusScene {
	s := newStatusScene()
	s.controller.Spec.Template.Spec.Containers[0].Image = image
	s.pool.Annotations[apis.RolloutAnnotation], s.pool.Annotations[apis.RolloutRecordAnnotation] = string(apis.ByZone), `{"version":1,"zone":"use1-az1","replaced":1`+record+"}"
	s.busyNode("first").Drift("AMIDrift")
	later := s.busyNode("later")
	later.Drift("AMIDrift")
	later.Claim.Labels[awsv1.LabelTopologyZoneID] = "use1-az2"
	return s
}

func TestWhatIsSaidOfARoll(t *testing.T) {
	const ours, promise = "plumbline:1.15.0", "Nothing holds it"
	const halt = `,"halt":{"cause":"PodsNotReady","evidence":"Its pod web-1 is in CrashLoopBackOff."}`
	const slow = `,"proven":true,"workloads":[{"kind":"StatefulSet","namespace":"shop","name":"db","state":"Slow"}]`
	types := fewTypes(t)
	for _, c := range []struct {
		image, record, command string
		code                   int
		says                   []string
	}{
		{ours, halt, "node/first", 1, []string{"held up", "The roll of NodePool main is halted. Its pod web-1", "kubectl annotate nodepool main plumbline/rollout-record-"}},
		{ours, halt, "node/steady", 0, []string{"not consolidated while its roll is halted"}},
		{ours, halt, "nodepool/main", 1, []string{"Roll of NodePool main: halted, with 1 of 3 nodes replaced, in use1-az1.", "CrashLoopBackOff"}},
		{ours, halt, "status", 1, []string{"The roll of NodePool main is halted: 1 of 3 nodes replaced", "CrashLoopBackOff"}},
		{ours, slow, "node/first", 0, []string{"waits for the moved pods of StatefulSet shop/db"}},
		{ours, slow, "status", 0, []string{"1 of 3 nodes replaced, in use1-az1; waiting for moved pods"}},
		{ours, `,"steps":[{"claim":"x"}]`, "node/first", 0, []string{"one node first"}},
		{ours, `,"failures":1`, "node/first", 0, []string{"held up", "gave up 1 replacement"}},
		{ours, `,"failures":1`, "nodepool/main", 0, []string{"Now    Karpenter gave up 1 replacement", "held up"}},
		{ours, `,"proven":true`, "node/first", 0, []string{promise, "will replace it"}},
		{ours, `,"proven":true`, "node/later", 0, []string{"use1-az2 comes after use1-az1"}},
		{ours, `,"proven":true,"passed":["use1-az2"]`, "nodepool/main", 0, []string{"with held nodes left in use1-az2", "the rest go as the budget allows"}},
		{"public.ecr.aws/karpenter/controller:1.15.0", halt, "node/first", 0, []string{promise}},
	} {
		args := []string{"why", c.command, types}
		if c.command == "status" {
			args = args[1:]
		}
		g, got := NewWithT(t), execute(t, rollingScene(c.image, c.record).Reader(), "", args...)
		g.Expect(got.Code).To(Equal(c.code), got.Stdout+got.Stderr)
		for _, words := range c.says {
			g.Expect(got.Stdout).To(ContainSubstring(words))
		}
		if c.says[0] != promise {
			g.Expect(got.Stdout).NotTo(And(ContainSubstring(promise), HavePrefix("first")))
		}
	}
}
