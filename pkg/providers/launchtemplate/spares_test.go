package launchtemplate

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/apis"
)

// launchEveryFiveMinutes does that for an hour, in each of the pools in turn. It returns the most templates that a sweep left.
func (a *account) launchEveryFiveMinutes(pools int, types ...[]string) (peak int) {
	for i := range 12 {
		_, reason := a.launch(fmt.Sprint("pool-", i%pools), types[i%len(types)])
		a.Expect(reason).To(Equal(apis.LaunchZonal))
		a.Eventually(a.making, time.Minute).Should(BeFalse())
		for range 5 {
			a.ours.store.sweep(a.ctx)
			peak = max(peak, len(a.Templates()))
			a.clock.Step(time.Minute)
		}
		a.Refill()
	}
	return peak
}

func (a *account) making() bool {
	return locked(a.ours.store, func() bool {
		for _, e := range a.ours.store.entries {
			if e.state == making {
				return true
			}
		}
		return false
	})
}

// Stock keeps an unused template for two minutes at most, so it makes one for each group at each of these launches.
func TestALaunchEveryFiveMinutesMakesNoMoreTemplatesThanStock(t *testing.T) {
	// One launch of five groups has stock's five templates, and three each for the cheapest two groups.
	const groups, perLaunch = 5, 11
	for name, c := range map[string]struct {
		pools      int
		types      [][]string
		made, peak int
	}{
		"the same launch":            {1, [][]string{twelveGroups[:groups]}, perLaunch, perLaunch},
		"launches that share a part": {1, [][]string{twelveGroups[:groups], {"t3.nano", "t3.small", "t3.medium", "m5.large", "m5.4xlarge"}}, 22, perLaunch},
		"pools that take turns":      {2, [][]string{twelveGroups[:groups]}, 3 * perLaunch, 2 * perLaunch},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, 3, 500)
			peak := a.launchEveryFiveMinutes(c.pools, c.types...)
			// The store paces itself in real time, and may skip the templates that are least likely to be used.
			a.Expect(len(a.created())).To(And(BeNumerically("<=", min(c.made, 12*groups)), BeNumerically(">=", perLaunch)))
			a.Expect(peak).To(BeNumerically("<=", c.peak), "what a rollback would leave")

			a.clock.Step(retention)
			a.ours.store.sweep(a.ctx)
			a.Expect(a.Templates()).To(BeEmpty())
		})
	}
}

func TestSparesOfLaunchesThatNeverRecurDoNotPileUp(t *testing.T) {
	a := newAccount(t, 3, 500)
	a.Expect(a.launchEveryFiveMinutes(12, twoGroups[:1])).To(Equal(4))
}

func TestSparesCostALaunchNothing(t *testing.T) {
	withSpares := func(t *testing.T, budget int) *account {
		a := newAccount(t, 3, budget)
		a.reasonFor("earlier")
		a.ours.store.sweep(a.ctx)
		a.clock.Step(idleLifetime)
		a.ours.store.sweep(a.ctx)
		a.Expect(a.Templates()).NotTo(BeEmpty())
		return a
	}
	t.Run("in a full quota", func(t *testing.T) {
		a := withSpares(t, 0)
		a.SetTemplateQuota(len(twoGroups))
		a.launch("later", twoGroups)
	})
	t.Run("in a full quota, when one refusal is slow to arrive", func(t *testing.T) {
		// The two creations start together, and only one order of them is a test.
		for range 3 {
			a := withSpares(t, 0)
			a.SetTemplateQuota(len(twoGroups))
			a.ours.store.ec2 = &lateRefusal{EC2API: a.ours.store.ec2}
			a.launch("later", twoGroups)
		}
	})
	t.Run("in a small budget", func(t *testing.T) {
		a := withSpares(t, 6)
		a.Expect(a.reasonFor("later")).To(Equal(apis.LaunchZonal))
	})
	t.Run("when someone has deleted them", func(t *testing.T) {
		a := withSpares(t, 500)
		a.DeleteTemplates()
		a.Expect(a.reasonFor("earlier")).To(Equal(apis.LaunchZonal))
		a.Expect(a.fleets()).To(HaveLen(2), "one for each launch")
	})
}

// lateRefusal holds back EC2's answer to the second of a launch's creations, while the first has the quota freed.
type lateRefusal struct {
	sdk.EC2API
	calls atomic.Int32
}

func (l *lateRefusal) CreateLaunchTemplate(ctx context.Context, in *ec2.CreateLaunchTemplateInput, options ...func(*ec2.Options)) (*ec2.CreateLaunchTemplateOutput, error) {
	if l.calls.Add(1) == 2 {
		defer time.Sleep(time.Second)
	}
	return l.EC2API.CreateLaunchTemplate(ctx, in, options...)
}
