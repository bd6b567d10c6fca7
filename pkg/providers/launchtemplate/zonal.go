package launchtemplate

import (
	"context"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
)

const sweepInterval = 10 * time.Second

// ZonalOptions are what a ZonalProvider is built from.
type ZonalOptions struct {
	EC2      sdk.EC2API
	Resolver amifamily.Resolver
	Recorder events.Recorder
	Clock    clock.PassiveClock
	// Budget is the most zonal templates that may exist at once.
	Budget int
	// NewStock builds upstream's provider over the given parts. It makes and owns every template that is not zonal.
	NewStock func(context.Context, sdk.EC2API, amifamily.Resolver) *stock.DefaultProvider
}

// ZonalProvider decorates upstream's launch template provider. Outside a launch made through Launch, such as in the
// dry run that validates an EC2NodeClass, it returns stock's templates.
type ZonalProvider struct {
	stock.Provider
	// upstream is the same provider, for what its interface leaves out.
	upstream *stock.DefaultProvider
	resolver amifamily.Resolver
	store    *store
	recorder events.Recorder
	// outcomes holds the apis.LaunchReason of each recent launch, by instance ID.
	outcomes *cache.Cache
}

var _ stock.Provider = (*ZonalProvider)(nil)

// NewZonalProvider returns a ZonalProvider. Register it, or zonal templates are never deleted.
func NewZonalProvider(ctx context.Context, options ZonalOptions) *ZonalProvider {
	templates := newStore(options.EC2, options.Clock, options.Budget)
	for _, reason := range apis.LaunchFallbacks {
		fallbacks.WithLabelValues(string(reason))
	}
	upstream := options.NewStock(adopting(ctx), adopter{options.EC2, templates}, interceptor{options.Resolver})
	return &ZonalProvider{
		Provider: upstream,
		upstream: upstream,
		resolver: options.Resolver,
		store:    templates,
		recorder: options.Recorder,
		// Karpenter gives a node 15 minutes to register.
		outcomes: cache.New(time.Hour, 10*time.Minute),
	}
}

// Register has the leader delete idle zonal templates.
func (p *ZonalProvider) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, p.store.sweep, sweepInterval)
		return nil
	}))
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

// EnsureAll returns zonal templates where it can, and stock's wherever it cannot.
func (p *ZonalProvider) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*stock.LaunchTemplate, error) {
	req := request{class, claim, instanceTypes, capacityType, tags, tenancy}
	if attempt := launchFrom(ctx); attempt != nil && attempt.reason == "" {
		attempt.release()
		templates, failure := p.ensureZonal(ctx, attempt, req)
		if failure == nil {
			return templates, nil
		}
		attempt.release()
		attempt.reason, attempt.cause = failure.reason, failure.cause
		log.FromContext(ctx).V(1).Info("using stock's launch templates", "reason", failure.reason, "code", errorCode(failure.cause))
	}
	return p.ensureStock(ctx, req)
}

func (p *ZonalProvider) ensureZonal(ctx context.Context, attempt *launch, req request) ([]*stock.LaunchTemplate, *fallback) {
	marked, marker, ok := mark(req)
	if !ok {
		return nil, &fallback{reason: apis.LaunchNoToken}
	}
	groups, err := p.resolve(ctx, marked)
	if err != nil {
		return nil, fallbackFor(err)
	}
	plan := split(groups, req)
	var templates []*stock.LaunchTemplate
	// Stock's go first, while this launch holds nothing that a full quota would have to wait for.
	if len(plan.unsplit) > 0 {
		req.instanceTypes = lo.Keys(plan.unsplit)
		if templates, err = p.ensureStock(ctx, req); err != nil {
			return nil, fallbackFor(err)
		}
	}
	wanted := lo.Map(plan.zonal, func(t zonalTemplate, _ int) specification { return p.specify(t, marker) })
	release, failure := p.store.acquire(ctx, wanted)
	if failure != nil {
		return nil, failure
	}
	attempt.hold(plan, release)
	for _, t := range plan.zonal {
		// Zone stays unset: with it, upstream would leave the subnet out of the overrides.
		templates = append(templates, &stock.LaunchTemplate{
			Name: t.name, InstanceTypes: t.instanceTypes, ImageID: t.group.AMIID, CapacityReservationID: t.group.CapacityReservationID,
		})
	}
	return templates, nil
}

// ensureStock never lets zonal templates keep stock's out of the account's quota.
func (p *ZonalProvider) ensureStock(ctx context.Context, req request) ([]*stock.LaunchTemplate, error) {
	templates, err := p.askStock(ctx, req)
	if isQuota(err) {
		p.store.surrender(ctx)
		return p.askStock(ctx, req)
	}
	return templates, err
}

func (p *ZonalProvider) askStock(ctx context.Context, req request) ([]*stock.LaunchTemplate, error) {
	return p.upstream.EnsureAll(ctx, req.class, req.claim, req.instanceTypes, req.capacityType, req.tags, req.tenancy)
}

// InvalidateCache is called for each template of a fleet when EC2 misses one of them.
func (p *ZonalProvider) InvalidateCache(ctx context.Context, name, id string) {
	if isZonal(name) {
		p.store.doubt(name)
		return
	}
	p.upstream.InvalidateCache(ctx, name, id)
}

// DeleteAll deletes a class's templates. Upstream finds them by tag, so zonal ones go too.
func (p *ZonalProvider) DeleteAll(ctx context.Context, class *awsv1.EC2NodeClass) error {
	defer p.store.doubtClass(class.Name)
	return p.upstream.DeleteAll(ctx, class)
}
