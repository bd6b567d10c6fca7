package launchtemplate

import (
	"context"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
)

var rewriteFallbacks = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "plumbline_taint_merge_fallbacks_total",
	Help: "Launches whose user data went as the official controller sends it, without the pool's taints merged in or its stand-ins replaced.",
}, []string{"reason"})

// rewriter is what the decorators that change a class's user data share.
type rewriter struct {
	stock.Provider
	recorder events.Recorder
	// warning is the event for a launch with the user data as written. Its %s is the cause.
	warning string
}

// ensureRewritten makes templates of userData, in rewrittenCtx. If that is "" or fails, it makes them of the class's own.
func (r rewriter) ensureRewritten(ctx, rewrittenCtx context.Context, req request, userData string) ([]*stock.LaunchTemplate, error) {
	ensure := func(ctx context.Context, class *awsv1.EC2NodeClass) ([]*stock.LaunchTemplate, error) {
		return r.EnsureAll(ctx, class, req.claim, req.instanceTypes, req.capacityType, req.tags, req.tenancy)
	}
	if userData == "" {
		return ensure(ctx, req.class)
	}
	// The caller hashes its class for drift. A template's name hashes the copy, so pools that differ share none.
	rewritten := req.class.DeepCopy()
	rewritten.Spec.UserData = &userData
	templates, rewriteErr := ensure(rewrittenCtx, rewritten)
	if rewriteErr == nil || ctx.Err() != nil {
		return templates, rewriteErr
	}
	// Any error may be our doing: the size, or the quota where stock's template exists already. Only trying tells.
	templates, err := ensure(ctx, req.class)
	switch code := errorCode(rewriteErr); {
	case err != nil:
	case awserrors.IsUserDataTooLarge(rewriteErr):
		r.report(req.class, "too_large", "with them, the user data is over EC2's limit of 16 KB")
	case code != "":
		r.report(req.class, "error", "EC2 answered "+code)
	default:
		r.report(req.class, "error", "the launch template could not be made")
	}
	return templates, err
}

func (r rewriter) report(class *awsv1.EC2NodeClass, reason, cause string) {
	rewriteFallbacks.WithLabelValues(reason).Inc()
	r.recorder.Publish(apis.ConfigurationProblem(class, fmt.Sprintf(r.warning, cause), 30*time.Minute))
}
