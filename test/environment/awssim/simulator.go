// Package awssim is an AWS account on loopback. It speaks the wire protocols of EC2, IAM, SSM, EKS, SQS and Pricing to
// the real SDK, and is unfriendly where EC2 is: it shuffles zone IDs, pages, keeps quotas, limits the rate of each
// action, and is slow to know of what it has just made.
//
// The account has a subnet in each of six zones, subnet-0a to subnet-0f. Those in a, b and c, and the one security
// group, are tagged karpenter.sh/discovery=sandbox. All six are tagged zones=all. Outside us-east-1 there are three zones.
package awssim

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/samber/lo"
	"golang.org/x/time/rate"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
)

const (
	// ClusterName is the account's one EKS cluster.
	ClusterName = "sandbox"
	// Region is where an account is, unless its Options say otherwise.
	Region = catalog.Region

	accountID = "000000000000"
)

// Options configure a Simulator.
type Options struct {
	// Region is one of Regions, or empty for the default.
	Region string
	// Seed fixes the zone IDs, the spot prices and which templates are slow.
	Seed uint64
	// Kind is for unit tests that are not about EC2's limits. A kind account has no token buckets and no Delays, and
	// its fleets choose a zone at random.
	Kind bool
	// ClusterEndpoint is the API server's URL.
	ClusterEndpoint string
	// OnLaunch, OnReboot and OnTerminate are told of each instance. They must not block, or call the simulator.
	OnLaunch, OnReboot, OnTerminate func(Instance)
}

// Zone is an Availability Zone and its subnet.
type Zone struct {
	Name, ID, SubnetID string
}

// Region is the region that the zone is in.
func (z Zone) Region() string { return z.Name[:len(z.Name)-1] }

// Simulator is safe for concurrent use.
type Simulator struct {
	options  Options
	server   *httptest.Server
	zones    []Zone
	endPolls func()

	mu             sync.Mutex
	inventory      inventory
	random         *rand.Rand
	slowness       *rand.Rand
	delays         Delays
	buckets        map[string]*rate.Limiter
	messages       []*message
	calls          []Call
	faults         []*Fault
	latency        map[string]time.Duration
	capacity       func(Offering) string
	templateQuota  int
	clusterVersion string
	serial         int
	images         map[string]ec2types.Image
	templates      map[string]Template
	instances      []*Instance
	fleets         map[string]*ec2.CreateFleetOutput
	reservations   []*ec2types.CapacityReservation
	profiles       map[string]*iamtypes.InstanceProfile
}

// Start serves a new, empty account.
func Start(options Options) *Simulator {
	options.Region = cmp.Or(options.Region, Region)
	lo.Must0(CheckRegion(options.Region))
	s := &Simulator{
		inventory:      newInventory(options.Region),
		options:        options,
		random:         rand.New(rand.NewPCG(options.Seed, 0)),
		slowness:       rand.New(rand.NewPCG(options.Seed, 1)),
		buckets:        map[string]*rate.Limiter{},
		latency:        map[string]time.Duration{},
		templateQuota:  5000,
		clusterVersion: "1.34",
		images:         ownImages(),
		templates:      map[string]Template{},
		fleets:         map[string]*ec2.CreateFleetOutput{},
		profiles:       map[string]*iamtypes.InstanceProfile{},
	}
	s.zones = shuffleZones(s.random, options.Region, slices.Sorted(maps.Keys(s.inventory.offered)))
	if !options.Kind {
		s.delays, s.buckets = DefaultDelays(), fullBuckets()
	}
	open, cancel := context.WithCancel(context.Background())
	s.server, s.endPolls = httptest.NewUnstartedServer(http.HandlerFunc(s.serve)), cancel
	s.server.Config.BaseContext = func(net.Listener) context.Context { return open }
	s.server.Start()
	return s
}

// Close stops serving.
func (s *Simulator) Close() {
	s.endPolls()
	s.server.Close()
}

// URL is the value for AWS_ENDPOINT_URL.
func (s *Simulator) URL() string { return s.server.URL }

// Region is the account's one region.
func (s *Simulator) Region() string { return s.options.Region }

// Zones returns the region's zones, from a on.
func (s *Simulator) Zones() []Zone { return slices.Clone(s.zones) }

// ZoneID returns the ID of the named zone.
func (s *Simulator) ZoneID(name string) string {
	for _, zone := range s.zones {
		if zone.Name == name {
			return zone.ID
		}
	}
	return ""
}
