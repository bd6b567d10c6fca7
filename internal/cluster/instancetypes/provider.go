package instancetypes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype/offering"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/zones"
)

// ErrNoSubnets is returned, as upstream does, for a class whose status lists no subnet.
var ErrNoSubnets = errors.New("no subnets found")

var aliasFormat = regexp.MustCompile(`^(al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@[^@]*$`)

// Provider resolves a fixed list of EC2 instance types. It is safe for concurrent use.
type Provider struct {
	infos   []ec2types.InstanceTypeInfo
	byName  map[ec2types.InstanceType]ec2types.InstanceTypeInfo
	offered map[string]sets.Set[string]
	// list is the controller's prices, or nil. unrecorded are the types that the catalogue lacked, and estimated those of them that no claim describes.
	list       *prices.List
	unrecorded sets.Set[ec2types.InstanceType]
	estimated  sets.Set[string]
	// Classes mostly differ in ways that do not reach instance types, so fifty of them cost little more than one.
	resolved, offerings *cache.Cache
}

// New returns a provider over infos. A zone ID that is absent from offeringsByZoneID offers every type.
func New(infos []ec2types.InstanceTypeInfo, offeringsByZoneID map[string][]string) *Provider {
	p := &Provider{
		infos:     infos,
		byName:    make(map[ec2types.InstanceType]ec2types.InstanceTypeInfo, len(infos)),
		offered:   map[string]sets.Set[string]{},
		resolved:  cache.New(cache.NoExpiration, 0),
		offerings: cache.New(cache.NoExpiration, 0),
	}
	for _, info := range infos {
		p.byName[info.InstanceType] = info
	}
	for zoneID, names := range offeringsByZoneID {
		p.offered[zoneID] = sets.New(names...)
	}
	return p
}

// Recorded reports whether the provider knows which types a zone offers. If not, it takes the zone to offer them all.
func (p *Provider) Recorded(zoneID string) bool { return p.offered[zoneID] != nil }

// InstanceTypes returns the types for a class, in the zones of its status.subnets. The slice and its elements are the
// caller's, but what they point to is shared. Upstream's settings are read from ctx; see WithDefaults.
//
// What only AWS knows is assumed to be in the pod's favour: every type has capacity, and a price unless the list says otherwise,
// every reservation has room for one more instance, and no zone is shifted. Placement groups are ignored.
func (p *Provider) InstanceTypes(ctx context.Context, class *awsv1.EC2NodeClass) (_ []*cloudprovider.InstanceType, err error) {
	// Upstream trusts the API server and EC2 to have validated its inputs, and panics on others.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("computing instance types for EC2NodeClass %s: %v", class.Name, cause)
		}
	}()
	for _, term := range class.Spec.AMISelectorTerms {
		// On a malformed alias it exits the process.
		if term.Alias != "" && !aliasFormat.MatchString(term.Alias) {
			return nil, fmt.Errorf("EC2NodeClass %s has the invalid AMI alias %s", class.Name, text.Quote(term.Alias))
		}
	}
	zones := class.ZoneInfo()
	if len(zones) == 0 {
		return nil, ErrNoSubnets
	}
	slices.SortFunc(zones, func(a, b awsv1.ZoneInfo) int { return strings.Compare(a.Zone, b.Zone) })
	region := regionOf(zones[0].Zone)
	types, err := p.resolve(ctx, class, region, zones)
	if err != nil {
		return nil, err
	}
	names := sets.New[string]()
	for _, zone := range zones {
		names.Insert(zone.Zone)
	}
	offerings := offering.NewDefaultProvider(builtInPrices{region: region}, reservations{}, placementGroups{},
		awscache.NewUnavailableOfferings(), p.offerings, arczonalshift.NewNoopProvider(), nil)
	types = offerings.InjectOfferings(ctx, types, p.byName, class, names)
	if p.list != nil {
		lo.ForEach(types, func(it *cloudprovider.InstanceType, _ int) { p.reprice(it) })
	}
	return types, nil
}

func (p *Provider) resolve(ctx context.Context, class *awsv1.EC2NodeClass, region string, zones []awsv1.ZoneInfo) ([]*cloudprovider.InstanceType, error) {
	resolver, err := upstream.NewTypeResolver(region, class)
	if err != nil {
		return nil, err
	}
	settings := awsoptions.FromContext(ctx)
	key := fmt.Sprint(resolver.CacheKey, " ", settings.VMMemoryOverheadPercent, settings.ReservedENIs)
	for _, zone := range zones {
		key += " " + zone.Zone + "=" + zone.ZoneID
	}
	if types, ok := p.resolved.Get(key); ok {
		return types.([]*cloudprovider.InstanceType), nil
	}
	types := make([]*cloudprovider.InstanceType, 0, len(p.infos))
	for _, info := range p.infos {
		var offeredIn []string
		for _, zone := range zones {
			if p.offers(string(info.InstanceType), zone) {
				offeredIn = append(offeredIn, zone.Zone)
			}
		}
		instanceType, err := resolver.Resolve(ctx, info, offeredIn)
		if err != nil {
			return nil, fmt.Errorf("computing instance types for EC2NodeClass %s: %w", class.Name, err)
		}
		types = append(types, instanceType)
	}
	p.resolved.SetDefault(key, types)
	return types, nil
}

// regionOf falls back on the catalogue's region.
func regionOf(zone string) string { return cmp.Or(zones.Region(zone), catalog.Region) }
