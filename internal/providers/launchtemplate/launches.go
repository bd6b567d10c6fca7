package launchtemplate

import (
	"context"
	"errors"
	"net/http"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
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
	return fallback{reason: ReasonZonal}
}

// Launches decorates an instance provider that is built on p, so that its launches use zonal templates.
func (p *Provider) Launches(inner instance.Provider) instance.Provider {
	return &launches{inner, p}
}

// Outcome tells how an instance was launched, if this process launched it within the last hour.
func (p *Provider) Outcome(instanceID string) (Reason, bool) {
	if reason, found := p.outcomes.Get(instanceID); found {
		return reason.(Reason), true
	}
	return "", false
}

type launches struct {
	instance.Provider
	templates *Provider
}

func (l *launches) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string,
	instanceTypes []*cloudprovider.InstanceType,
) (*instance.Instance, error) {
	attempt := &launch{}
	defer attempt.release()
	ctx = context.WithValue(ctx, launchKey{}, attempt)

	created, err := l.Provider.Create(ctx, class, claim, tags, instanceTypes)
	if len(attempt.plan.zonal) > 0 && isRejection(err) {
		// EC2 may have lost one of the templates and said so in a way that upstream does not recognise.
		for _, template := range attempt.plan.zonal {
			l.templates.store.doubt(template.name)
		}
		attempt.release()
		attempt.fallback = fallback{ReasonFleetRejected, err}
		created, err = l.Provider.Create(ctx, class, claim, tags, instanceTypes)
	}
	if err != nil {
		return nil, err
	}
	outcome := attempt.outcome(created.Type)
	l.templates.outcomes.SetDefault(created.ID, outcome.reason)
	if _, isFallback := explanations[outcome.reason]; isFallback {
		fallbacks.WithLabelValues(string(outcome.reason)).Inc()
		l.templates.recorder.Publish(fallbackEvent(claim, outcome))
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
