package launchtemplate

import (
	"context"
	"slices"

	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// launch is the state of one instance's creation. It travels in the context, through upstream, to EnsureAll.
type launch struct {
	// stockOnly is set once the launch has given up on zonal templates, and says why.
	stockOnly outcome
	// The rest is set while it holds templates for a fleet.
	held      *holding
	templates []*stock.LaunchTemplate
	outcomes  map[override]outcome
}

type launchKey struct{}

func launchFrom(ctx context.Context) *launch {
	attempt, _ := ctx.Value(launchKey{}).(*launch)
	return attempt
}

func (l *launch) release() {
	if l.held != nil {
		l.held.release()
	}
	*l = launch{stockOnly: l.stockOnly}
}

func (l *launch) outcome(created *instance.Instance) outcome {
	if l.stockOnly.reason != "" {
		return l.stockOnly
	}
	return lo.ValueOr(l.outcomes, override{string(created.Type), created.Zone}, outcome{reason: apis.LaunchUnknown})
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
	zonal := lo.FilterMap(attempt.templates, func(t *stock.LaunchTemplate, _ int) (string, bool) { return t.Name, isZonal(t.Name) })
	if len(zonal) > 0 && isRejection(err) {
		// EC2 may have lost one of the templates and said so in a way that upstream does not recognise.
		p.store.doubt(func(e *entry) bool { return slices.Contains(zonal, e.name) })
		attempt.stockOnly = outcome{apis.LaunchFleetRejected, err}
		created, err = create(ctx)
	}
	if err != nil {
		return nil, err
	}
	result := attempt.outcome(created)
	p.outcomes.SetDefault(created.ID, result.reason)
	if slices.Contains(apis.LaunchFallbacks, result.reason) {
		fallbacks.WithLabelValues(string(result.reason)).Inc()
		p.recorder.Publish(fallbackEvent(claim, result))
	}
	return created, nil
}
