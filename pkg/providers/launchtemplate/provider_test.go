package launchtemplate

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func TestTheFleetHasStocksOverrides(t *testing.T) {
	type requirements = []karpv1.NodeSelectorRequirementWithMinValues
	for name, test := range map[string]struct {
		zones        int
		types        []string
		requirements requirements
		configs      int
	}{
		"three zones":                {3, twelveGroups, nil, 36},
		"spot":                       {3, twoGroups, requirements{environment.In(karpv1.CapacityTypeLabelKey, "spot")}, 6},
		"a zone that lacks a type":   {6, []string{"m4.large", "m7g.large"}, nil, 11},
		"pinned by name":             {6, twoGroups, requirements{environment.In(environment.ZoneLabel, "us-east-1b")}, 2},
		"pinned by ID":               {6, twoGroups, requirements{environment.In(environment.ZoneIDLabel, "use1-az4")}, 2},
		"more than a fleet can take": {6, twelveGroups, nil, 48},
	} {
		t.Run(name, func(t *testing.T) {
			ours, stock := newAccount(t, test.zones, 500), newAccount(t, test.zones, noZonalTemplates)
			ours.launch("pool", test.types, test.requirements...)
			stock.launch("pool", test.types, test.requirements...)

			ours.Expect(ours.fleets()).To(ConsistOf(HaveField("LaunchTemplateConfigs", HaveLen(test.configs))))
			ours.Expect(overrides(ours.fleets()[0])).To(Equal(overrides(stock.fleets()[0])))
			templates := lo.KeyBy(ours.zonalTemplates(), func(t awssim.Template) string { return t.Name })
			for _, config := range ours.fleets()[0].LaunchTemplateConfigs {
				if template, zonal := templates[*config.LaunchTemplateSpecification.LaunchTemplateName]; zonal {
					for _, override := range config.Overrides {
						ours.Expect(template.UserData).To(ContainSubstring("topology.k8s.aws/zone-id=" + ours.ZoneID(*override.AvailabilityZone)))
					}
				}
			}
		})
	}
}

func TestPastFiftyConfigsTheDearestGroupsKeepStocksTemplates(t *testing.T) {
	a := newAccount(t, 6, 500)
	_, reason := a.launch("pool", twelveGroups)
	a.Expect(reason).To(Equal(apis.LaunchZonal))
	var unsplit []ec2types.InstanceType
	for _, config := range a.fleets()[0].LaunchTemplateConfigs {
		if !isZonal(*config.LaunchTemplateSpecification.LaunchTemplateName) {
			unsplit = append(unsplit, config.Overrides[0].InstanceType)
		}
	}
	a.Expect(unsplit).To(ConsistOf(ec2types.InstanceTypeM54xlarge, ec2types.InstanceTypeM6g4xlarge, ec2types.InstanceTypeM5Xlarge))

	a.SetFleetErrors(func(o awssim.Offering) string {
		return lo.Ternary(o.InstanceType == "m5.4xlarge", "", "InsufficientInstanceCapacity")
	})
	_, reason = a.launch("pool", twelveGroups)
	a.Expect(reason).To(Equal(apis.LaunchConfigLimit))
	a.Expect(a.events.Events).To(Receive(ContainSubstring("50 configs")))
}

func TestZonalTemplatesDifferFromStocksOnlyByTheLabel(t *testing.T) {
	ours, stock := newAccount(t, 1, 500), newAccount(t, 1, noZonalTemplates)
	// Outside the Custom family, the token is the user's text.
	ours.class.Spec.UserData = new("#!/bin/bash\necho " + token)
	stock.class.Spec.UserData = ours.class.Spec.UserData
	got, _ := ours.launch("pool", twoGroups)
	want, _ := stock.launch("pool", twoGroups)

	ours.Expect(strings.Replace(got.Template.UserData, ",topology.k8s.aws/zone-id="+got.Zone.ID, "", 1)).To(Equal(want.Template.UserData))
	ours.Expect(got.Template.Tags).To(Equal(want.Template.Tags))
	ours.Expect(got.Template.Data.TagSpecifications[0].Tags).To(ConsistOf(want.Template.Data.TagSpecifications[0].Tags))
	got.Template.Data.UserData, got.Template.Data.TagSpecifications = want.Template.Data.UserData, want.Template.Data.TagSpecifications
	ours.Expect(got.Template.Data).To(Equal(want.Template.Data))
}

func TestTheCustomFamily(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.class.Spec.AMIFamily = &awsv1.AMIFamilyCustom
	a.class.Spec.UserData = new("no place for it")
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchNoToken))
	a.Expect(a.zonalTemplates()).To(BeEmpty())
	a.Expect(a.events.Events).To(BeEmpty())

	a.class.Spec.UserData = new("label=PLUMBLINE-ZONE-ID rack=PLUMBLINE-ZONE-ID")
	launched, _ := a.launch("pool", twoGroups)
	a.Expect(launched.Template.UserData).To(Equal(fmt.Sprintf("label=%s rack=%[1]s", launched.Zone.ID)))
}

func TestFallbacks(t *testing.T) {
	create := func(err *awssim.Error) func(*account) {
		return func(a *account) { a.Inject(failing("CreateLaunchTemplate", true, err)) }
	}
	for name, test := range map[string]struct {
		arrange func(*account)
		reason  apis.LaunchReason
		event   string
	}{
		"throttling":       {create(awssim.Throttled), apis.LaunchThrottled, "RequestLimitExceeded"},
		"any other error":  {create(&awssim.Error{Code: "InternalError", Status: 500}), apis.LaunchError, "InternalError"},
		"the budget":       {func(a *account) { a.restart(5) }, apis.LaunchBudget, "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET"},
		"only stock's fit": {func(a *account) { a.SetTemplateQuota(2) }, apis.LaunchQuota, "MaxTemplateLimitExceeded"},
		"a rejected call": {func(a *account) {
			a.Inject(failing("CreateFleet", true, &awssim.Error{Code: "InvalidParameterValue", Message: "secret user data"}))
		}, apis.LaunchFleetRejected, "InvalidParameterValue"},
		"a fleet that answers with errors": {func(a *account) {
			remaining := 6
			a.SetFleetErrors(func(awssim.Offering) string {
				remaining--
				return lo.Ternary(remaining >= 0, "InvalidLaunchTemplateId.NotFound", "")
			})
		}, apis.LaunchFleetRejected, "rejected the fleet"},
		"user data that fits only without the label": {func(a *account) {
			stock := newAccount(t, 1, noZonalTemplates)
			stock.class.Spec.UserData = new("echo secret")
			launched, _ := stock.launch("pool", twoGroups)
			a.class.Spec.UserData = new("echo secret" + strings.Repeat("x", maxUserData-len(launched.Template.UserData)))
		}, apis.LaunchUserDataSize, "16 KB"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, 3, 500)
			test.arrange(a)
			a.Expect(a.reasonFor("pool")).To(Equal(test.reason))
			a.Expect(a.Instances()).To(HaveLen(1))
			a.Expect(a.events.Events).To(Receive(And(HavePrefix("Warning ZoneIDFallback"), ContainSubstring(test.event), Not(ContainSubstring("secret")))))
		})
	}
}

func TestAFleetIsNotRepeated(t *testing.T) {
	t.Run("when it may have launched", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.Inject(failing("CreateFleet", true, &awssim.Error{Code: "InternalError", Status: http.StatusInternalServerError}))
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(HaveOccurred())
		a.Expect(a.fleets()).To(HaveLen(1))
	})
	t.Run("when there is no capacity", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.SetFleetErrors(func(awssim.Offering) string { return "InsufficientInstanceCapacity" })
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(cloudprovider.IsInsufficientCapacityError, "no capacity"))
		a.Expect(a.fleets()).To(HaveLen(1))
	})
	t.Run("more than once", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.Inject(failing("CreateFleet", false, &awssim.Error{Code: "InvalidParameterValue"}))
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(ContainSubstring("InvalidParameterValue")))
		a.Expect(a.fleets()).To(HaveLen(2))
	})
}

func TestThrottlingPausesCreationForAWhile(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.Expect(a.reasonFor("warm")).To(Equal(apis.LaunchZonal))
	stop := a.Inject(failing("CreateLaunchTemplate", true, awssim.Throttled))
	a.Expect(a.reasonFor("cold")).To(Equal(apis.LaunchThrottled))
	stop()
	a.Expect(a.reasonFor("cold")).To(Equal(apis.LaunchThrottled))
	a.Expect(a.reasonFor("warm")).To(Equal(apis.LaunchZonal))
	a.clock.Step(pauses[apis.LaunchThrottled])
	a.Expect(a.reasonFor("cold")).To(Equal(apis.LaunchZonal))
}

func TestConcurrentLaunchesNeedNoMoreQuotaThanStocks(t *testing.T) {
	const pools = 6
	a := newAccount(t, 3, 500)
	a.SetTemplateQuota(pools * len(twoGroups))
	a.SetLatency("CreateFleet", 300*time.Millisecond)
	a.Expect(a.reasonFor("pool-0")).To(Equal(apis.LaunchZonal))

	errs := make([]error, 3*pools)
	var launches sync.WaitGroup
	for i := range errs {
		launches.Go(func() { _, errs[i] = a.tryLaunch(fmt.Sprint("pool-", i%pools), twoGroups) })
	}
	launches.Wait()
	a.Expect(errs).To(HaveEach(Succeed()))
	a.Expect(a.Calls("CreateFleet")).To(HaveEach(HaveField("Err", BeNil())), "no template was deleted under a fleet")
}

func TestTemplatesAreCreatedOnceAndInBoundedParallel(t *testing.T) {
	const latency = 300 * time.Millisecond
	a := newAccount(t, 3, 500)
	a.SetLatency("CreateLaunchTemplate", latency)
	var launches sync.WaitGroup
	for range 4 {
		launches.Go(func() { lo.Must(a.tryLaunch("pool", twelveGroups[:6])) })
	}
	launches.Wait()

	calls := a.Calls("CreateLaunchTemplate")
	a.Expect(calls).To(HaveLen(18))
	mostAtOnce := lo.Max(lo.Map(calls, func(call awssim.Call, _ int) int {
		return lo.CountBy(calls, func(other awssim.Call) bool {
			return !other.Received.After(call.Received) && call.Received.Sub(other.Received) < latency
		})
	}))
	a.Expect(mostAtOnce).To(And(BeNumerically(">", 1), BeNumerically("<=", parallelCalls)))
}

func TestOnlyIdleTemplatesAreDeleted(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("idle")
	a.clock.Step(idleLifetime - time.Second)
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(HaveLen(6))

	a.SetLatency("CreateFleet", time.Second)
	var launch sync.WaitGroup
	launch.Go(func() { lo.Must(a.tryLaunch("slow", twoGroups)) })
	a.Eventually(a.Templates, time.Minute).Should(HaveLen(12))
	a.clock.Step(time.Hour)
	a.ours.store.sweep(a.ctx)
	launch.Wait()
	a.Expect(a.Templates()).To(And(HaveLen(6), HaveEach(HaveField("Tags", HaveKeyWithValue(karpv1.NodePoolLabelKey, "slow")))))

	a.clock.Step(idleLifetime)
	stop := a.Inject(failing("DeleteLaunchTemplate", false, awssim.Throttled))
	a.ours.store.sweep(a.ctx)
	stop()
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(BeEmpty())
}

func TestTemplatesOfAnEarlierRun(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("unused")
	a.reasonFor("used")
	a.restart(500)
	a.elect()
	a.Eventually(func() int { return locked(a.ours.store, func() int { return len(a.ours.store.entries) }) }, time.Minute).Should(Equal(12))

	a.clock.Step(idleLifetime)
	a.Expect(a.reasonFor("used")).To(Equal(apis.LaunchZonal))
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(And(HaveLen(6), HaveEach(HaveField("Tags", HaveKeyWithValue(karpv1.NodePoolLabelKey, "used")))))
}

func TestDeletedTemplatesAreMadeAgain(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("pool")
	a.DeleteTemplates()
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))

	a.Expect(a.ours.DeleteAll(a.ctx, a.class)).To(Succeed())
	a.Expect(a.Templates()).To(BeEmpty())
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))
	a.Expect(awssim.Inputs[ec2.CreateFleetInput](a.Simulator)).To(HaveLen(4), "only the deletion behind our back costs a second fleet")
}

// BenchmarkColdLaunch reports a three-zone launch with no template yet, as a ratio of stock's time.
func BenchmarkColdLaunch(b *testing.B) {
	for _, groups := range []int{1, 4, 12} {
		b.Run(fmt.Sprint(groups, "-groups"), func(b *testing.B) {
			measure := func(budget int) time.Duration {
				a := newAccount(b, 3, budget)
				a.SetLatency("CreateLaunchTemplate", 300*time.Millisecond)
				a.SetLatency("DescribeLaunchTemplates", 100*time.Millisecond)
				lo.Must(catalogue.InstanceTypes(a.ctx, a.class))
				return lo.Duration(func() { a.launch("pool", twelveGroups[:groups]) })
			}
			var ours, stock time.Duration
			for b.Loop() {
				for range 3 {
					stock += measure(noZonalTemplates)
					ours += measure(500)
				}
			}
			b.ReportMetric(ours.Seconds()/stock.Seconds(), "ours/stock")
		})
	}
}
