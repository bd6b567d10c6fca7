// Package upstreamtest has, for tests, those of upstream's constructors and names that differ between lines.
package upstreamtest

import (
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/patrickmn/go-cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/upstream/line"
)

// TypeSources are what upstream's provider of instance types is made from.
type TypeSources struct {
	Region                       string
	Types, Offerings, Discovered *cache.Cache
	EC2                          sdk.EC2API
	Subnets                      subnet.Provider
	Prices                       pricing.Provider
	Reservations                 capacityreservation.Provider
	PlacementGroups              placementgroup.Provider
	Unavailable                  *awscache.UnavailableOfferings
	Shifts                       arczonalshift.Provider
	Client                       client.Client
}

// NeedsNewest skips a test on an older line. It is for the plugin, which is only ever built on the newest.
func NeedsNewest(t interface{ Skip(...any) }) {
	if line.Built != line.Newest {
		t.Skip("it tests the plugin by what only the newest line has")
	}
}
