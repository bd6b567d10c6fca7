package launchtemplate

import (
	"context"
	"errors"
	"net/http"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
)

// launch is the state of one instance's creation. It travels in the context, through upstream, to EnsureAll.
type launch struct {
	// fallback is set once the launch has given up on zonal templates.
	fallback
	// plan and letGo are set while it holds some.
	plan  plan
	letGo func()
}

type launchKey struct{}

func launchFrom(ctx context.Context) *launch {
	attempt, _ := ctx.Value(launchKey{}).(*launch)
	return attempt
}

func (l *launch) hold(plan plan, letGo func()) { l.plan, l.letGo = plan, letGo }

func (l *launch) release() {
	if l.letGo != nil {
		l.letGo()
	}
	l.hold(plan{}, nil)
}

// outcome tells which kind of template an instance of this type was launched from.
func (l *launch) outcome(launched ec2types.InstanceType) fallback {
	if l.reason != "" {
		return l.fallback
	}
	for instanceType, reason := range l.plan.unsplit {
		if instanceType.Name == string(launched) {
			return fallback{reason: reason}
		}
	}
	return fallback{reason: apis.LaunchZonal}
}

// Outcome tells which kind of template an instance was launched from, as the reason label of Plumbline's metrics
// spells it. It is "unknown" unless this process launched the instance within the last hour.
func (p *ZonalProvider) Outcome(instanceID string) string {
	if reason, found := p.outcomes.Get(instanceID); found {
		return string(reason.(apis.LaunchReason))
	}
	return string(apis.LaunchUnknown)
}

// Launch runs create, a call of Create on an instance provider that is built on p, so that it uses zonal templates.
// If EC2 rejects those, it runs create once more, with stock's. WithZonalTemplates in package instance calls it.
func (p *ZonalProvider) Launch(ctx context.Context, claim *karpv1.NodeClaim, create func(context.Context) (*instance.Instance, error)) (*instance.Instance, error) {
	attempt := &launch{}
	defer attempt.release()
	ctx = context.WithValue(ctx, launchKey{}, attempt)

	created, err := create(ctx)
	if len(attempt.plan.zonal) > 0 && isRejection(err) {
		// EC2 may have lost one of the templates and said so in a way that upstream does not recognise.
		for _, template := range attempt.plan.zonal {
			p.store.doubt(template.name)
		}
		attempt.release()
		attempt.fallback = fallback{apis.LaunchFleetRejected, err}
		created, err = create(ctx)
	}
	if err != nil {
		return nil, err
	}
	outcome := attempt.outcome(created.Type)
	p.outcomes.SetDefault(created.ID, outcome.reason)
	if _, isFallback := explanations[outcome.reason]; isFallback {
		fallbacks.WithLabelValues(string(outcome.reason)).Inc()
		p.recorder.Publish(fallbackEvent(claim, outcome))
	}
	return created, nil
}

// isRejection reports whether EC2 certainly launched nothing, for a reason other than capacity. After a timeout or a
// server error an instance may exist, and a second fleet would double it.
func isRejection(err error) bool {
	if err == nil || cloudprovider.IsInsufficientCapacityError(err) {
		return false
	}
	if _, callFailed := errors.AsType[*smithy.OperationError](err); !callFailed {
		return true // The fleet answered, with errors and no instance.
	}
	code := errorCode(err)
	if awserrors.IsUnfulfillableCapacity(ec2types.CreateFleetError{ErrorCode: &code}) {
		return false
	}
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	return awserrors.IsRateLimitedError(err) || (answered && code != "" && response.HTTPStatusCode() < http.StatusInternalServerError)
}
