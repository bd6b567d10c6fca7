package check

import (
	"context"
	"fmt"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/event"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func gauge() (total float64) {
	for _, family := range lo.Must(crmetrics.Registry.Gather()) {
		if family.GetName() == "plumbline_configuration_problems" {
			for _, metric := range family.GetMetric() {
				total += metric.GetGauge().GetValue()
			}
		}
	}
	return total
}

func TestFindingsAreReportedOnceTheySettleAndUntilTheyEnd(t *testing.T) {
	g := NewWithT(t)
	clock, recorder := clocktesting.NewFakeClock(time.Now()), record.NewFakeRecorder(100)
	r := newReporter("EC2NodeClass", clock, events.NewRecorder(recorder))
	class := &awsv1.EC2NodeClass{}
	settle := func(findings []check.Finding) {
		clock.Step(r.report(class, findings))
		g.Expect(r.report(class, findings)).To(Equal(recheckInterval))
	}

	g.Expect(r.report(class, []check.Finding{{Problem: "passing"}})).To(Equal(settleTime))
	settle(nil)
	g.Expect(recorder.Events).To(BeEmpty())

	findings := lo.Times(8, func(i int) check.Finding {
		return check.Finding{Severity: lo.Ternary(i == 7, check.Error, check.Note), Code: check.Misplaced, Problem: fmt.Sprint(i)}
	})
	settle(findings)
	settle(findings)
	g.Expect(recorder.Events).To(HaveLen(eventsPerObject))
	g.Expect(<-recorder.Events).To(Equal("Warning ConfigurationProblem 7"))
	g.Expect(gauge()).To(Equal(8.0))

	settle(findings[:1])
	g.Expect(gauge()).To(Equal(1.0))
	r.forget(class.Name)
	g.Expect(gauge()).To(BeZero())
}

type countingSubnets struct {
	subnet.Provider
	asked []*awsv1.EC2NodeClass
}

func (c *countingSubnets) List(_ context.Context, class *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	c.asked = append(c.asked, class)
	return nil, nil
}

func TestATermIsAskedAboutOnceUntilTheClassChanges(t *testing.T) {
	g := NewWithT(t)
	subnets := &countingSubnets{}
	p := newProber(Selectors{Subnets: subnets})
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{SubnetSelectorTerms: []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: "subnet-0b"}}}}
	class.UID = "real"
	for range 3 {
		matches, known := p.probe(t.Context(), class)(check.Subnets, 1)
		g.Expect([]bool{matches, known}).To(Equal([]bool{false, true}))
	}
	g.Expect(subnets.asked).To(ConsistOf(And(HaveField("UID", Not(Equal(class.UID))), HaveField("Spec.SubnetSelectorTerms", class.Spec.SubnetSelectorTerms[1:]))))

	class.Status.Subnets = []awsv1.Subnet{{ID: "subnet-0b"}}
	p.probe(t.Context(), class)(check.Subnets, 1)
	g.Expect(subnets.asked).To(HaveLen(2))
}

func TestReorderedSubnetsAreNotAChange(t *testing.T) {
	class := func(ids ...string) *awsv1.EC2NodeClass {
		return &awsv1.EC2NodeClass{Status: awsv1.EC2NodeClassStatus{Subnets: lo.Map(ids, func(id string, _ int) awsv1.Subnet { return awsv1.Subnet{ID: id} })}}
	}
	g := NewWithT(t)
	g.Expect(inputsChanged.Update(event.UpdateEvent{ObjectOld: class("a", "b"), ObjectNew: class("b", "a")})).To(BeFalse())
	g.Expect(inputsChanged.Update(event.UpdateEvent{ObjectOld: class("a", "b"), ObjectNew: class("a")})).To(BeTrue())
}
