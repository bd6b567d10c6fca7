package rollout

// The next leader may be the official controller, which would take the taint for a hard one and never remove it. So a
// leader that is told to stop takes it off first. A next leader of ours puts it back.

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/apis"
)

// leaveTime is well within a pod's default grace period.
const leaveTime = 15 * time.Second

// BeforeExit runs work when the process is told to stop, and then lets the signal end it. Karpenter handles no signal,
// so its manager never stops in good order, and there is no hook to use.
func BeforeExit(work func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		received := <-signals
		signal.Stop(signals)
		work()
		if self, err := os.FindProcess(os.Getpid()); err != nil || self.Signal(received) != nil {
			os.Exit(1)
		}
	}()
}

// guardExit is called before the first taint, so a controller that never rolls stops as the official one does.
func (r *Rolls) guardExit(ctx context.Context) {
	r.guarding.Do(func() { r.BeforeExit(func() { r.leave(context.WithoutCancel(ctx)) }) })
}

func (r *Rolls) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTime)
	defer cancel()
	r.leaving.Store(true)
	logger := log.FromContext(ctx).WithValues("taint", apis.DriftedTaint.ToString())
	logger.Info("taking the taint off before stopping")
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.locks.Range(func(pool, _ any) bool {
			defer r.lock(pool.(string))()
			// The last writes may not be in the cache yet.
			if err := r.setTaints(ctx, r.Live, pool.(string), untainted); err != nil {
				logger.Error(err, "leaving a taint behind", "NodePool", pool)
			}
			return true
		})
	}()
	// A lock may be held by a call that hangs.
	select {
	case <-done:
	case <-ctx.Done():
		logger.Error(ctx.Err(), "stopping, and may be leaving a taint behind")
	}
}
