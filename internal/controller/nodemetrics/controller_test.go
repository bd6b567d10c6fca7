package nodemetrics

import (
	"context"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	. "github.com/onsi/gomega"
	clocktesting "k8s.io/utils/clock/testing"
)

type taking struct {
	Upstream
	clock *clocktesting.FakeClock
	takes time.Duration
}

func (t taking) Reconcile(context.Context) (reconciler.Result, error) {
	t.clock.Step(t.takes)
	return reconciler.Result{RequeueAfter: 5 * time.Second}, nil
}

func TestTheRestGrowsWithTheWorkWithinBounds(t *testing.T) {
	for takes, rest := range map[time.Duration]time.Duration{time.Millisecond: 5 * time.Second, 100 * time.Millisecond: 10 * time.Second, time.Second: 30 * time.Second} {
		clock := clocktesting.NewFakeClock(time.Now())
		NewWithT(t).Expect(Controller{taking{clock: clock, takes: takes}, clock}.Reconcile(t.Context())).To(HaveField("RequeueAfter", rest))
	}
}
