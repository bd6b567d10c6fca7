package launchtemplate

import (
	"context"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/upstream"
)

// ZonalOptions are what a ZonalProvider is built from.
type ZonalOptions struct {
	EC2      sdk.EC2API
	Resolver amifamily.Resolver
	Recorder events.Recorder
	Clock    clock.PassiveClock
	// Budget is the most zonal templates that may exist at once.
	Budget int
	// Retention is how long an unused template may be kept for a later launch. Each is kept for two minutes at least.
	Retention time.Duration
	// NewStock builds upstream's provider over the given resolver, with a nil channel for its election. That provider
	// says what the templates hold. It creates and expires none.
	NewStock func(amifamily.Resolver) *stock.DefaultProvider
}

// ZonalProvider makes stock's launch templates, and beside them one for each zone. It must be the only owner of the
// cluster's templates: any other provider that learns of its election will delete them.
//
// Outside [ZonalProvider.Launch], such as in the dry run that validates an EC2NodeClass, it returns only stock's.
type ZonalProvider struct {
	stock.Provider
	// upstream is the same provider, for what its interface leaves out.
	upstream    *stock.DefaultProvider
	interceptor *interceptor
	store       *store
	recorder    events.Recorder
	// outcomes holds the apis.LaunchReason of each recent launch, by instance ID.
	outcomes *cache.Cache
}

var _ stock.Provider = (*ZonalProvider)(nil)

// NewZonalProvider takes a context that holds the AWS provider's options. Register the result, or no template is ever
// deleted.
func NewZonalProvider(ctx context.Context, options ZonalOptions) *ZonalProvider {
	for _, reason := range apis.LaunchFallbacks {
		fallbacks.WithLabelValues(string(reason))
	}
	interceptor := &interceptor{resolver: options.Resolver}
	provider := options.NewStock(upstream.ResolverInterceptor(interceptor.intercept))
	return &ZonalProvider{
		Provider:    provider,
		upstream:    provider,
		interceptor: interceptor,
		store:       newStore(awsoptions.FromContext(ctx).ClusterName, options),
		recorder:    options.Recorder,
		// Karpenter gives a node 15 minutes to register.
		outcomes: cache.New(time.Hour, 10*time.Minute),
	}
}

// Register has the leader adopt the templates of earlier runs, and delete idle ones.
func (p *ZonalProvider) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(p.store.expire))
}

// request is the arguments of EnsureAll.
type request struct {
	class         *awsv1.EC2NodeClass
	claim         *karpv1.NodeClaim
	instanceTypes []*cloudprovider.InstanceType
	capacityType  string
	tags          map[string]string
	tenancy       string
}

// EnsureAll returns zonal templates where they are ready in time, and stock's everywhere else.
func (p *ZonalProvider) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*stock.LaunchTemplate, error) {
	// The resolver writes to the class.
	req := request{class.DeepCopy(), claim, instanceTypes, capacityType, tags, tenancy}
	resolved, err := p.resolve(ctx, req)
	if err != nil {
		return nil, err
	}
	groups := planGroups(resolved, req)

	attempt := launchFrom(ctx)
	if attempt == nil {
		attempt = &launch{stockOnly: outcome{reason: apis.LaunchUnknown}}
		defer attempt.release()
	}
	if attempt.stockOnly.reason == "" && !hasPlaceForZone(ctx, class) {
		attempt.stockOnly = outcome{reason: apis.LaunchNoToken}
	}
	templates, err := p.ensure(ctx, attempt, groups)
	// Zonal templates and spares never keep stock's out of the account's quota.
	for more := true; isQuota(err) && more; {
		attempt.release()
		attempt.stockOnly = outcomeOf(err)
		more = p.store.freeQuota(ctx, len(groups))
		// A creation that is under way may have been refused before there was room, and must not count as the next try.
		p.store.awaitMakings(ctx, lo.Map(groups, func(g group, _ int) string { return p.specifyStock(g).name }))
		templates, err = p.ensure(ctx, attempt, groups)
	}
	return templates, err
}

func (p *ZonalProvider) ensure(ctx context.Context, attempt *launch, groups []group) ([]*stock.LaunchTemplate, error) {
	wanted := lo.Map(groups, func(g group, _ int) specification { return p.specifyStock(g) })
	for _, g := range groups {
		for _, zone := range g.zones {
			if attempt.stockOnly.reason == "" && g.outcome(zone, nil).reason == apis.LaunchZonal {
				wanted = append(wanted, p.specifyZonal(g, zone))
			}
		}
	}
	attempt.release()
	attempt.held = p.store.hold(ctx, wanted)
	missing, err := attempt.held.await(ctx)
	if err != nil {
		return nil, err
	}
	if attempt.stockOnly.reason != "" {
		return lo.Map(groups, func(g group, _ int) *stock.LaunchTemplate { return g.as(g.name, g.InstanceTypes) }), nil
	}
	attempt.templates, attempt.outcomes = fleet(groups, missing)
	return attempt.templates, nil
}

// InvalidateCache is called for each template of a fleet when EC2 misses one of them.
func (p *ZonalProvider) InvalidateCache(_ context.Context, name, _ string) {
	p.store.doubt(func(e *entry) bool { return e.name == name })
}

// DeleteAll deletes a class's templates. Upstream finds them by tag, so zonal ones go too.
func (p *ZonalProvider) DeleteAll(ctx context.Context, class *awsv1.EC2NodeClass) error {
	defer p.store.doubt(func(e *entry) bool { return e.class == class.Name })
	return p.upstream.DeleteAll(ctx, class)
}
