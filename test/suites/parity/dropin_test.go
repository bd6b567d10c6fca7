package parity_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var allGatesOff = Gates("ZoneIDAtBoot=false,ZoneIDTopology=false,TemplateSync=false,Explain=false,FastPath=false")

// runBriefly runs a controller that has no cluster to reach, and returns what it printed.
func runBriefly(binary Binary, variable string, args ...string) (string, error) {
	cmd := exec.Command(Env().Paths.Binary(binary), args...)
	cmd.Env = []string{variable, "HOME=" + Env().Dir, "AWS_EC2_METADATA_DISABLED=true"}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var _ = Describe("The controller", func() {
	It("has stock's flags, defaults and feature gates", Parity, func() {
		help := lo.Must(runBriefly(Stock, "A=B", "--help"))
		Expect(help).To(ContainSubstring("-feature-gates"))
		Expect(runBriefly(UnderTest(), "A=B", "--help")).To(Equal(help))
	})

	It("refuses to start with an unknown gate, and lists the valid ones", Ours, func() {
		output, err := runBriefly(UnderTest(), "PLUMBLINE_FEATURE_GATES=ZoneIdAtBoot=true")
		Expect(err).To(HaveOccurred())
		Expect(output).To(ContainSubstring("Explain, FastPath, Packing, Rollouts, TemplateSync, ZoneIDAtBoot, ZoneIDTopology"))
	})

	It("registers every controller that stock does, with all of stock's options on", Parity, func(ctx context.Context) {
		help := lo.Must(runBriefly(Stock, "A=B", "--help"))
		allOn := func(flag string) string {
			defaults := regexp.MustCompile(`(?s)\n  -` + flag + ` string.*?\(default "([^"]*)"\)`).FindStringSubmatch(help)
			// v1.14 has no gates for AWS.
			return strings.ReplaceAll(lo.LastOrEmpty(defaults), "=false", "=true")
		}
		everything := Variables{
			"FEATURE_GATES": allOn("feature-gates"), "AWS_FEATURE_GATES": allOn("aws-feature-gates"),
			"INTERRUPTION_QUEUE": "sandbox", "IGNORE_DRA_REQUESTS": "false", "LEGACY_NODE_REPAIR": "true",
		}
		registered := func(controller *Controller) []string {
			samples := lo.Must(controller.Samples(ctx, "controller_runtime_max_concurrent_reconciles"))
			return lo.Map(samples, func(sample Sample, _ int) string { return sample.Labels["controller"] })
		}
		stock, ours := StartStock(everything), Start(everything)
		Eventually(registered).WithArguments(stock).Should(ContainElements("interruption", "static.provisioning", "nodeoverlay.controller"))
		Eventually(func() []string { return lo.Without(registered(stock), registered(ours)...) }).Should(BeEmpty())
	})

	It("sends AWS the same requests as stock when all gates are off", Parity, func(ctx context.Context) {
		requests := func(start func(...Variables) *Controller) []string {
			controller := start(allGatesOff)
			// Otherwise it is chance whether the offerings get the recorded prices or the current ones.
			Eventually(Metric(controller, "controller_runtime_reconcile_total", "controller", "providers.pricing")).ShouldNot(BeZero())
			class := NodeClass("default")
			class.Spec.Role, class.Spec.InstanceProfile = "", new("nodes") // A managed profile has a random name.
			// Few types, so that no tie in price decides which are kept.
			types := In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge", "c6g.large", "r5.4xlarge")
			Create(class)
			Eventually(func() bool { return Get(class).StatusConditions().Root().IsTrue() }).Should(BeTrue())
			for _, capacityType := range []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot} {
				workload := Pods(capacityType, 1, OnPool(capacityType))
				CreateReady(NodePool(capacityType, "default", types, In(karpv1.CapacityTypeLabelKey, capacityType)), workload)
				Bound(workload)
			}
			Eventually(AWS().Instances).Should(HaveEach(HaveField("Tags", HaveKey("karpenter.sh/nodeclaim"))))
			Eventually(func() []*ec2.DescribeInstancesInput { return awssim.Inputs[ec2.DescribeInstancesInput](AWS()) }).ShouldNot(BeEmpty())
			return lo.Uniq(lo.FilterMap(AWS().Calls(), func(call awssim.Call, _ int) (string, bool) { return canonical(call) }))
		}
		want := requests(StartStock)
		Expect(Env().Reset(ctx, Seed())).To(Succeed())
		Expect(want).To(ContainElements(HavePrefix("CreateFleet"), HavePrefix("CreateLaunchTemplate"), HavePrefix("DescribeSubnets")))
		Expect(requests(Start)).To(ConsistOf(want))
	})
})

// canonical renders a call without what differs between two runs of stock: the order of lists, tokens, clocks, the
// random names of claims, and which instances are described together or at all.
func canonical(call awssim.Call) (string, bool) {
	var input any
	Expect(json.Unmarshal(lo.Must(json.Marshal(call.Input)), &input)).To(Succeed())
	var render func(any) string
	render = func(value any) string {
		var parts []string
		switch value := value.(type) {
		case map[string]any:
			parts = lo.MapToSlice(lo.OmitByKeys(value, []string{"ClientToken", "StartTime"}), func(k string, v any) string { return k + ":" + render(v) })
		case []any:
			parts = lo.Map(value, func(item any, _ int) string { return render(item) })
		default:
			return regexp.MustCompile(`^(on-demand|spot)-\w{5}$`).ReplaceAllString(fmt.Sprint(value), "$1-claim")
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, " ") + "}"
	}
	describe, isDescribe := call.Input.(*ec2.DescribeInstancesInput)
	if isDescribe {
		return call.Action, len(describe.InstanceIds) > 0
	}
	return call.Action + render(input), true
}
