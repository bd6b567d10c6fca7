// Package awssim is an AWS account on loopback. It speaks the wire protocols of EC2, IAM, SSM, EKS and Pricing to the
// real SDK, and is unfriendly where EC2 is: it shuffles zone IDs, picks zones at random, pages, and keeps quotas.
//
// The account has a subnet in each of six zones, subnet-0a to subnet-0f. Those in a, b and c, and the one security
// group, are tagged karpenter.sh/discovery=sandbox. All six are tagged zones=all.
package awssim

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/plumbline/plumbline/internal/catalog"
)

const (
	// ClusterName is the account's one EKS cluster.
	ClusterName = "sandbox"
	// Region is the account's one region.
	Region = catalog.Region

	accountID = "000000000000"
)

// Options configure a Simulator.
type Options struct {
	// Seed fixes the zone IDs, the spot prices and the zones that fleets choose.
	Seed uint64
	// ClusterEndpoint is the API server's URL.
	ClusterEndpoint string
	// OnLaunch and OnTerminate are told of each instance. They must not block, or call the simulator.
	OnLaunch, OnTerminate func(Instance)
}

// Zone is an Availability Zone and its subnet.
type Zone struct {
	Name, ID, SubnetID string
}

// Simulator is safe for concurrent use.
type Simulator struct {
	options Options
	server  *httptest.Server
	zones   []Zone

	mu             sync.Mutex
	random         *rand.Rand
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
	s := &Simulator{
		options:        options,
		random:         rand.New(rand.NewPCG(options.Seed, 0)),
		latency:        map[string]time.Duration{},
		templateQuota:  5000,
		clusterVersion: "1.34",
		images:         ownImages(),
		templates:      map[string]Template{},
		fleets:         map[string]*ec2.CreateFleetOutput{},
		profiles:       map[string]*iamtypes.InstanceProfile{},
	}
	s.zones = shuffleZones(s.random)
	s.server = httptest.NewServer(http.HandlerFunc(s.serve))
	return s
}

// shuffleZones keeps use1-az3, which offers few types, out of the zones a to d that specs rely on.
func shuffleZones(random *rand.Rand) []Zone {
	const sparse = "use1-az3"
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(catalog.OfferingsByZoneID())), func(id string) bool { return id == sparse })
	random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	ids = slices.Insert(ids, 4+random.IntN(2), sparse)
	zones := make([]Zone, len(ids))
	for i, id := range ids {
		letter := string(rune('a' + i))
		zones[i] = Zone{Name: Region + letter, ID: id, SubnetID: "subnet-0" + letter}
	}
	return zones
}

// Close stops serving.
func (s *Simulator) Close() { s.server.Close() }

// URL is the value for AWS_ENDPOINT_URL.
func (s *Simulator) URL() string { return s.server.URL }

// Zones returns the six zones, a to f.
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
