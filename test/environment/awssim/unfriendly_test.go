package awssim_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/interruption"
	"github.com/aws/karpenter-provider-aws/pkg/controllers/interruption/messages"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

func failWith(code string) OmegaMatcher { return MatchError(ContainSubstring(code)) }

func TestAnActionIsThrottledOnceItsOwnBucketIsEmpty(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	began, created := time.Now(), 0
	for ; created < 1000; created++ {
		if _, err := client.CreateLaunchTemplate(t.Context(), template(fmt.Sprint("number-", created), 1)); err != nil {
			g.Expect(err).To(failWith("RequestLimitExceeded"))
			break
		}
	}
	g.Expect(created).To(And(BeNumerically(">=", 50), BeNumerically("<=", 51+5*time.Since(began).Seconds())))
	g.Expect(client.DeleteLaunchTemplate(t.Context(), &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: new("number-0")})).Error().To(Succeed())
	g.Expect(simulator.ThrottledCalls()).To(Equal(map[string]int{"CreateLaunchTemplate": 1}))
}

func TestAnotherUserCanDrainABucket(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	create := func() error { return lo.T2(client.CreateLaunchTemplate(t.Context(), template("one", 1))).B }
	stop := simulator.Drain("CreateLaunchTemplate", math.Inf(1))
	g.Consistently(create, "500ms", "50ms").Should(failWith("RequestLimitExceeded"))
	stop()
	g.Eventually(create, "1m", "50ms").Should(Succeed())
}

func TestASlowTemplateIsUnknownWhileItsNameIsTaken(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	simulator.SetDelays(awssim.Delays{SlowTemplates: 1, TemplateUnknown: time.Hour})
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
	g.Expect(client.CreateFleet(t.Context(), fleet(1, 1))).Error().To(failWith("InvalidLaunchTemplateName.NotFoundException"))
	g.Expect(client.DescribeLaunchTemplates(t.Context(), &ec2.DescribeLaunchTemplatesInput{})).To(HaveField("LaunchTemplates", BeEmpty()))
	g.Expect(client.CreateLaunchTemplate(t.Context(), template("one", 1))).Error().To(failWith("AlreadyExists"))

	lo.Must(client.DeleteLaunchTemplate(t.Context(), &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: new("one")}))
	simulator.SetDelays(awssim.Delays{SlowTemplates: 1, TemplateUnknown: 100 * time.Millisecond})
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
	g.Eventually(func() (any, error) { return client.CreateFleet(t.Context(), fleet(1, 1)) }, "1m", "50ms").Should(HaveField("Instances", HaveLen(1)))
}

func TestTheStatesOfAnInstance(t *testing.T) {
	for want, c := range map[string]struct {
		delays    awssim.Delays
		terminate bool
	}{
		"InvalidInstanceID.NotFound": {delays: awssim.Delays{InstanceUnknown: time.Hour}},
		"pending":                    {delays: awssim.Delays{Pending: time.Hour}},
		"running":                    {},
		"shutting-down":              {delays: awssim.Delays{ShuttingDown: time.Hour}, terminate: true},
		"terminated":                 {terminate: true},
	} {
		t.Run(want, func(t *testing.T) {
			simulator, client := start(t, 1)
			simulator.SetDelays(c.delays)
			lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
			ids := lo.Must(client.CreateFleet(t.Context(), fleet(1, 1))).Instances[0].InstanceIds
			if c.terminate {
				lo.Must(client.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: ids}))
			}
			described, err := client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: ids})
			got := fmt.Sprint(err)
			if err == nil {
				got = string(described.Reservations[0].Instances[0].State.Name)
			}
			NewWithT(t).Expect(got).To(ContainSubstring(want))
		})
	}
}

func TestAnInterruptionReachesTheQueueAndThenEndsTheInstance(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
	request := fleet(1, 1)
	onDemand := lo.Must(client.CreateFleet(t.Context(), request)).Instances[0].InstanceIds[0]
	g.Expect(simulator.Interrupt(onDemand, 0)).To(failWith("only spot"))
	request = fleet(1, 1)
	request.TargetCapacitySpecification.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeSpot
	spot := lo.Must(client.CreateFleet(t.Context(), request)).Instances[0].InstanceIds[0]
	g.Expect(simulator.Interrupt(spot, 100*time.Millisecond)).To(Succeed())

	queue := sqs.NewFromConfig(simulator.Config())
	url := lo.Must(queue.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: new(awssim.QueueName)})).QueueUrl
	for _, want := range []messages.Kind{messages.SpotInterruptionKind, messages.InstanceTerminatedKind} {
		received := lo.Must(queue.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: url, WaitTimeSeconds: 20, VisibilityTimeout: 60})).Messages[0]
		parsed := lo.Must(interruption.NewEventParser(interruption.DefaultParsers...).Parse(*received.Body))
		g.Expect(parsed).To(And(HaveField("Kind()", want), HaveField("EC2InstanceIDs()", []string{spot})))
		lo.Must(queue.DeleteMessage(t.Context(), &sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: received.ReceiptHandle}))
	}
	g.Expect(simulator.QueueLength()).To(BeZero())
	g.Expect(simulator.Instances()).To(ConsistOf(HaveField("ID", onDemand)))
}
