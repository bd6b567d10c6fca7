package retry

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	decorators "github.com/plumbline/plumbline/pkg/cloudprovider"
)

type failing struct {
	cloudprovider.CloudProvider
	err error
}

func (f *failing) Create(context.Context, *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return nil, f.err
}

type fakeState struct{ synced, due atomic.Bool }

func (s *fakeState) Synced(context.Context) bool     { return s.synced.Load() }
func (s *fakeState) RoundIsDue(context.Context) bool { return s.due.Load() }

func TestACapacityErrorStartsARoundOnceItsClaimIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, provider := NewWithT(t), &failing{err: errors.New("throttled")}
		var state fakeState
		var rounds atomic.Int32
		signal := NewSignal()
		retries := decorators.WithCapacityErrorHook(provider, signal.Raise)
		go NewController(signal, &state, func() { rounds.Add(1) }).run(t.Context())
		fail := func() {
			_, err := retries.Create(t.Context(), nil)
			g.Expect(err).To(BeIdenticalTo(provider.err))
			time.Sleep(time.Second)
		}
		state.synced.Store(true)
		state.due.Store(true)
		fail()
		g.Expect(rounds.Load()).To(BeZero(), "after another kind of error")

		provider.err = cloudprovider.NewInsufficientCapacityError(provider.err)
		state.synced.Store(false)
		fail()
		fail()
		g.Expect(rounds.Load()).To(BeZero(), "while the claims are there")
		state.synced.Store(true)
		time.Sleep(time.Second)
		g.Expect(rounds.Load()).To(BeEquivalentTo(1))

		state.due.Store(false)
		fail()
		g.Expect(rounds.Load()).To(BeEquivalentTo(1), "when no pod needs a node")

		state.due.Store(true)
		for range 100 {
			fail()
		}
		g.Expect(rounds.Load()).To(BeNumerically("~", retryBurst+10, 1), "in a lasting shortage")
	})
}
