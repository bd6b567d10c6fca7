package launchtemplate

// Upstream's provider has no way to resolve templates without creating them. This file gets one by standing between it
// and its resolver. TestStocksTemplatesAreMadeExactly fails if upstream stops using the resolver so.

import (
	"context"
	"errors"
	"sync"

	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/upstream"
)

// resolve returns the templates that stock would create for the request.
func (p *ZonalProvider) resolve(ctx context.Context, req request) ([]*amifamily.LaunchTemplate, error) {
	var deferred upstream.Resolution
	claim := new(*req.claim)
	p.interceptor.waiting.Store(claim, &deferred)
	defer p.interceptor.waiting.Delete(claim)
	if _, err := p.upstream.EnsureAll(ctx, req.class, claim, req.instanceTypes, req.capacityType, req.tags, req.tenancy); err != nil {
		return nil, err
	}
	if deferred == nil {
		return nil, errors.New("upstream did not call its resolver")
	}
	return deferred(p.interceptor.resolver)
}

// interceptor hands a resolution back to resolve, which runs it outside upstream's lock, and gives upstream nothing
// to create.
type interceptor struct {
	resolver amifamily.Resolver
	// waiting knows a call of resolve by the address of its own copy of the claim, as on v1.14 a resolver gets no context.
	waiting sync.Map
}

func (i *interceptor) intercept(claim *karpv1.NodeClaim, run upstream.Resolution) ([]*amifamily.LaunchTemplate, error) {
	if deferred, ok := i.waiting.Load(claim); ok {
		*deferred.(*upstream.Resolution) = run
		return nil, nil
	}
	return run(i.resolver)
}
