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

func TestACapacityErrorStartsARoundOnceItsClaimIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, provider := NewWithT(t), &failing{err: errors.New("throttled")}
		var synced atomic.Bool
		var rounds atomic.Int32
		signal := NewSignal()
		retries := decorators.WithCapacityErrorHook(provider, signal.Raise)
		go NewController(signal, func(context.Context) bool { return synced.Load() }, func() { rounds.Add(1) }).run(t.Context())
		fail := func() {
			_, err := retries.Create(t.Context(), nil)
			g.Expect(err).To(BeIdenticalTo(provider.err))
			time.Sleep(time.Second)
		}
		synced.Store(true)
		fail()
		g.Expect(rounds.Load()).To(BeZero(), "after another kind of error")

		provider.err = cloudprovider.NewInsufficientCapacityError(provider.err)
		synced.Store(false)
		fail()
		fail()
		g.Expect(rounds.Load()).To(BeZero(), "while the claims are there")
		synced.Store(true)
		time.Sleep(time.Second)
		g.Expect(rounds.Load()).To(BeEquivalentTo(1))

		for range 100 {
			fail()
		}
		g.Expect(rounds.Load()).To(BeNumerically("~", retryBurst+10, 1), "in a lasting shortage")
	})
}
