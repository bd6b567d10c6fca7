// Package cluster is the one picture of a cluster on which every command of the plugin works: its objects, its
// controller with that one's settings, and the instance types and prices that the controller sees.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/zones"
)

// HowToGetPrices is for a user whose picture lacks the controller's.
const HowToGetPrices = "They come through a port-forward to its pod, which needs create on pods/portforward; or pass --prices with the text of its /metrics"

// Sources are what a picture is taken from.
type Sources struct {
	// Reader is the API server, or a snapshot.
	Reader client.Reader
	// Catalog and Prices are each called at most once, in the background. Prices may be nil, and its error is not fatal.
	Catalog func() (*instancetypes.Provider, error)
	Prices  func(context.Context, running.Controller) (*prices.List, error)
	// OwnCatalog says that the user gave the instance types, so that none is missing.
	OwnCatalog bool
}

// Picture reads each part when it is first needed, and then never again. It is for one goroutine.
type Picture struct {
	*snapshot.Snapshot
	// Direct is for reads within one namespace, which some users may make who may not list the whole cluster.
	Direct     client.Reader
	Controller running.Controller
	// Taken is when the controller was looked at. A long command must not take its Lease to have run out since.
	Taken time.Time

	ownCatalog bool
	catalog    func() (*instancetypes.Provider, error)
	prices     func() (*prices.List, error)
	// These are set once a caller has needed instance types.
	types    *instancetypes.Provider
	overlays overlays
	refused  sets.Set[*cloudprovider.Offering]
	byClass  map[*awsv1.EC2NodeClass][]*cloudprovider.InstanceType
	shop     *shop
}

// Take finds the controller. The context that it returns has that one's line and settings, and is for all further work.
func Take(ctx context.Context, from Sources) (context.Context, *Picture) {
	p := &Picture{Snapshot: snapshot.New(from.Reader), Direct: from.Reader, ownCatalog: from.OwnCatalog, catalog: sync.OnceValues(from.Catalog),
		Controller: running.Find(ctx, from.Reader), refused: sets.New[*cloudprovider.Offering](), byClass: map[*awsv1.EC2NodeClass][]*cloudprovider.InstanceType{}}
	p.Taken = p.Clock.Now()
	p.prices = sync.OnceValues(func() (*prices.List, error) {
		if from.Prices == nil {
			return nil, errors.New("there is no connection to it")
		}
		return from.Prices(ctx, p.Controller)
	})
	ctx = log.IntoContext(p.Controller.WithSettings(ctx), logr.Discard())
	return line.Into(ctx, p.Controller.Line(ctx, p.Snapshot)), p
}

// Prefetch starts on the catalogue and the prices, each of which takes about as long as reading a small cluster.
func (p *Picture) Prefetch() {
	go func() { _, _ = p.catalog() }()
	go func() { _, _ = p.prices() }()
}

// Problem says why the controller is not at work, or returns "".
func (p *Picture) Problem() string { return p.Controller.Problem(p.Taken) }

// Ago words the time from t to that of the picture.
func (p *Picture) Ago(t time.Time) string { return duration.HumanDuration(p.Clock.Since(t)) + " ago" }

// Prices returns nil, and why, if the controller's could not be read. The methods of a nil list fall back on the static one.
func (p *Picture) Prices() (*prices.List, error) { return p.prices() }

// Price returns what an offering costs an hour, and "" for its source if that is not known.
func (p *Picture) Price(offering prices.Offering) (float64, prices.Source) {
	list, _ := p.prices()
	return list.Price(offering)
}

// Types returns the instance types of the cluster's region.
func (p *Picture) Types(ctx context.Context) (*instancetypes.Provider, error) {
	if p.types != nil {
		return p.types, nil
	}
	catalog, err := p.catalog()
	if err != nil {
		return nil, err
	}
	claims, err := p.Claims(ctx)
	if err != nil {
		return nil, err
	}
	list, _ := p.prices()
	p.types, p.overlays = catalog.InRegion(list, claims), p.readOverlays(ctx, list)
	p.shop = &shop{picture: p, overlays: p.overlays.applied}
	return p.types, nil
}

// MissingTypes returns the instance types of the region that Types lacks. Unless exact is set, there may be others.
func (p *Picture) MissingTypes(ctx context.Context) (missing []string, exact bool) {
	provider, err := p.Types(ctx)
	list, _ := p.prices()
	if err != nil || list == nil {
		return nil, p.ownCatalog
	}
	return lo.Reject(list.Types(), func(name string, _ int) bool { return provider.Has(name) }), true
}

// Sold returns what the controller would find for a pool if EC2 had every offering in stock. The pool and the class
// need not be the cluster's. The slice and its elements are the caller's.
func (p *Picture) Sold(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
	if _, err := p.Types(ctx); err != nil {
		return nil, err
	}
	return p.shop.sold(ctx, pool, class)
}

// InStock is Sold, less the offerings that EC2 has just refused.
func (p *Picture) InStock(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
	types, err := p.Sold(ctx, pool, class)
	if err != nil {
		return nil, err
	}
	list, _ := p.prices()
	p.refused.Insert(instancetypes.Withhold(types, list.Avoids)...)
	return types, nil
}

// Refused tells whether the controller is avoiding an offering from InStock, as it does for three minutes after EC2 has refused it.
func (p *Picture) Refused(o *cloudprovider.Offering) bool {
	return p.refused.Has(o) && !p.InClosedZone(o)
}

// InClosedZone tells whether the controller is avoiding an offering from InStock along with every other in its zone.
func (p *Picture) InClosedZone(o *cloudprovider.Offering) bool {
	list, _ := p.prices()
	return p.refused.Has(o) && list.Closed(o.Zone())
}

// CheckPrices fails if the prices are for another region than the cluster's.
func (p *Picture) CheckPrices(ctx context.Context) error {
	list, _ := p.prices()
	classes, _ := snapshot.All[awsv1.EC2NodeClass](ctx, p.Snapshot) // The command's own read reports an error.
	for _, class := range classes {
		for _, subnet := range class.Status.Subnets {
			if region := zones.Region(subnet.Zone); region != "" && list != nil && !slices.Contains(list.Regions(), region) {
				return fmt.Errorf("they are for %s, and this cluster is in %s", text.List(list.Regions(), 2), region)
			}
		}
	}
	return nil
}

// Unknowns has a line for each thing that the instance types and settings were assumed in. It is empty until types are read.
func (p *Picture) Unknowns() []string {
	if p.types == nil {
		return nil
	}
	var unknowns []string
	if list, err := p.prices(); err != nil {
		unknowns = append(unknowns, fmt.Sprintf("the controller's prices, and what EC2 has just refused (%s). %s",
			text.Truncate(strings.TrimSuffix(err.Error(), "."), 300), HowToGetPrices))
	} else if !list.SpotKnown() {
		unknowns = append(unknowns, "spot prices, which the controller has yet to fetch")
	}
	if estimated := p.types.Estimated(); len(estimated) > 0 {
		unknowns = append(unknowns, fmt.Sprintf("the sizes of %s, which are newer than the catalogue and were taken from an earlier generation; see --instance-types", text.List(estimated, 2)))
	}
	if p.overlays.err != nil {
		unknowns = append(unknowns, "NodeOverlays, which may change these answers: "+p.overlays.err.Error())
	}
	return append(unknowns, lo.Compact([]string{p.Controller.Assumed()})...)
}
