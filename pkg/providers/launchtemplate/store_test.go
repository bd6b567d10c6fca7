package launchtemplate

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// perPool is the templates of twoGroups in three zones: stock's two, and three for each.
const perPool = 8

func TestThrottlingPausesCreationForAWhile(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.Expect(a.reasonFor("warm")).To(Equal(apis.LaunchZonal))
	stop := a.Inject(failing("CreateLaunchTemplate", true, awssim.Throttled))
	a.Expect(a.reasonFor("cold")).To(Equal(apis.LaunchThrottled))
	stop()
	a.Expect(a.reasonFor("cold")).To(Equal(apis.LaunchThrottled))
	a.Expect(a.reasonFor("warm")).To(Equal(apis.LaunchZonal))
	a.clock.Step(pauses[apis.LaunchThrottled])
	a.Eventually(a.reasonFor, time.Minute, time.Second).WithArguments("cold").Should(Equal(apis.LaunchZonal), "once there are tokens again")
}

func TestALaunchSucceedsInAnAccountThatOthersHaveDrained(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.Drain("CreateLaunchTemplate", 0)
	a.launch("pool", twelveGroups[:6])
	a.Expect(a.ThrottledCalls()["CreateLaunchTemplate"]).To(BeNumerically("~", 1, 2*parallelCalls), "only those that were already on their way")
}

func TestAMistakeInOneClassPausesNoOther(t *testing.T) {
	a := newAccount(t, 3, 500)
	stop := a.Inject(failing("CreateLaunchTemplate", false, &awssim.Error{Code: "InvalidBlockDeviceMapping"}))
	a.Expect(a.tryLaunch("broken", twoGroups)).Error().To(MatchError(ContainSubstring("InvalidBlockDeviceMapping")))
	stop()
	a.Expect(a.reasonFor("sound")).To(Equal(apis.LaunchZonal))
}

func TestATemplateThatExistsServesWhateverCreationAnswers(t *testing.T) {
	a := newAccount(t, 3, noZonalTemplates)
	a.launch("pool", twoGroups)
	a.restart(500)
	a.Inject(failing("CreateLaunchTemplate", false, awssim.Throttled))
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchThrottled))
}

func TestNewTemplatesAreUsedOnlyOnceEC2KnowsOfThem(t *testing.T) {
	t.Run("a launch waits for the zonal ones while it must wait for stock's", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.SetDelays(awssim.Delays{TemplateUnknown: 2 * time.Second, SlowTemplates: 1})
		a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))
		a.Expect(a.fleets()).To(HaveLen(1))
		a.Expect(a.created()).To(HaveLen(perPool))
	})
	t.Run("but not for the zonal ones alone", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		known := a.Inject(func(call awssim.Call) *awssim.Error {
			input, describes := call.Input.(*ec2.DescribeLaunchTemplatesInput)
			return lo.Ternary(describes && isZonal(input.LaunchTemplateNames[0]), &awssim.Error{Code: errGone.Code}, nil)
		})
		a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchNotReady))
		known()
		a.Eventually(a.reasonFor, time.Minute).WithArguments("pool").Should(Equal(apis.LaunchZonal))
	})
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

func TestTheBudgetIsKeptAndItsLastQuarterGoesToTheCheapestGroups(t *testing.T) {
	a := newAccount(t, 3, 12)
	for _, pool := range []string{"both-groups", "one-group", "the-last-quarter"} {
		a.Expect(a.reasonFor(pool)).To(Equal(apis.LaunchZonal), pool)
	}
	a.Expect(a.reasonFor("too-late")).To(Equal(apis.LaunchBudget))
	a.Expect(a.zonalTemplates()).To(HaveLen(12))
}

func TestTemplatesAreCreatedOnceAndInBoundedParallel(t *testing.T) {
	const latency = 300 * time.Millisecond
	a := newAccount(t, 3, 500)
	a.SetLatency("CreateLaunchTemplate", latency)
	var launches sync.WaitGroup
	for range 4 {
		launches.Go(func() { lo.Must(a.tryLaunch("pool", twelveGroups[:6], spot)) })
	}
	launches.Wait()

	a.Eventually(a.created, time.Minute).Should(HaveLen(6 + 18))
	calls := a.Calls("CreateLaunchTemplate")
	mostAtOnce := lo.Max(lo.Map(calls, func(call awssim.Call, _ int) int {
		return lo.CountBy(calls, func(other awssim.Call) bool {
			return !other.Received.After(call.Received) && call.Received.Sub(other.Received) < latency
		})
	}))
	a.Expect(mostAtOnce).To(And(BeNumerically(">", 1), BeNumerically("<=", 2*parallelCalls)))
}

func TestOnlyIdleTemplatesAreDeleted(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("idle")
	a.clock.Step(idleLifetime - time.Second)
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(HaveLen(perPool))

	a.SetLatency("CreateFleet", 2*time.Second)
	var launch sync.WaitGroup
	launch.Go(func() { lo.Must(a.tryLaunch("slow", twoGroups)) })
	a.Eventually(a.Templates, time.Minute).Should(HaveLen(2 * perPool))
	a.clock.Step(time.Hour)
	a.ours.store.sweep(a.ctx)
	launch.Wait()
	a.Expect(a.Templates()).To(And(HaveLen(perPool), HaveEach(HaveField("Tags", HaveKeyWithValue(karpv1.NodePoolLabelKey, "slow")))))

	a.clock.Step(retention)
	stop := a.Inject(failing("DeleteLaunchTemplate", false, awssim.Throttled))
	a.ours.store.sweep(a.ctx)
	stop()
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(HaveLen(perPool), "a deletion that keeps failing is not tried at every sweep")
	a.clock.Step(deletionRetry)
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(BeEmpty(), "stock's too, whose deletion upstream never tries again")
}

func TestTemplatesOfAnEarlierRun(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("unused")
	a.reasonFor("used")
	a.restart(500)
	a.Expect(a.ours.store.adopt(a.ctx)).To(Succeed())

	a.clock.Step(idleLifetime)
	a.Expect(a.reasonFor("used")).To(Equal(apis.LaunchZonal))
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(And(HaveLen(perPool), HaveEach(HaveField("Tags", HaveKeyWithValue(karpv1.NodePoolLabelKey, "used")))))
	a.Expect(a.created()).To(HaveLen(2 * perPool))
}

func TestTheTemplatesOfEveryReleaseAreAdoptedAndCleanedUp(t *testing.T) {
	a := newAccount(t, 3, 500)
	var inputs []*ec2.CreateLaunchTemplateInput
	for _, path := range lo.Must(filepath.Glob("../../../test/suites/released/testdata/*/launch-templates.json")) {
		lo.Must0(json.Unmarshal(lo.Must(os.ReadFile(path)), &inputs))
		for _, input := range inputs {
			lo.Must(a.ours.store.ec2.CreateLaunchTemplate(a.ctx, input))
		}
	}
	inputs[0].LaunchTemplateName = new("someone-elses")
	lo.Must(a.ours.store.ec2.CreateLaunchTemplate(a.ctx, inputs[0]))

	a.Expect(a.ours.store.adopt(a.ctx)).To(Succeed())
	a.Expect(a.ours.store.zonal).To(Equal(len(a.Templates())-1), "they count against the budget")
	a.clock.Step(idleLifetime)
	a.ours.store.sweep(a.ctx)
	a.Expect(a.Templates()).To(ConsistOf(HaveField("Name", "someone-elses")))
}

func TestDeletedTemplatesAreMadeAgain(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.reasonFor("pool")
	a.Eventually(a.making, time.Minute).Should(BeFalse())
	a.DeleteTemplates()
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))

	a.Expect(a.ours.DeleteAll(a.ctx, a.class)).To(Succeed())
	a.Expect(a.Templates()).To(BeEmpty())
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))
	a.Expect(a.fleets()).To(HaveLen(4), "only the deletion behind our back costs a second fleet")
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
