package awssim

// This file says what a region has: its zones, the types in each, and their on-demand prices. Only us-east-1 is a
// recording. The others have their real zone names and AZ IDs, and the rest is derived, whatever the seed.

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	upstreampricing "github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
)

// otherRegions have three zones each. A family costs from 1 to 1.15 times the premium over us-east-1.
var otherRegions = map[string]struct {
	zoneIDPrefix string
	premium      float64
}{
	"eu-west-1":      {"euw1", 1.04},
	"eu-central-1":   {"euc1", 1.12},
	"ap-southeast-2": {"apse2", 1.18},
}

// everywhere matches the mainstream families, such as m5 and c6g, which every zone of those regions offers.
var everywhere = regexp.MustCompile(`^[cmrt][3-7][agi]?$`)

// The chance that another family is missing from a region, and if it is not, from one of its zones.
const missingFromRegion, missingFromZone = 0.25, 0.1

// Regions returns those that an account can be in.
func Regions() []string {
	return append([]string{Region}, slices.Sorted(maps.Keys(otherRegions))...)
}

// CheckRegion refuses a region that is not among Regions.
func CheckRegion(region string) error {
	if !slices.Contains(Regions(), region) {
		return fmt.Errorf("the simulator has no region %q: choose from %s", region, strings.Join(Regions(), ", "))
	}
	return nil
}

// inventory is what a region sells. Its slices may be the catalogue's, and are never changed in place.
type inventory struct {
	types []ec2types.InstanceTypeInfo
	// offered has the names of the types in each AZ ID.
	offered  map[string][]string
	onDemand map[ec2types.InstanceType]float64
}

func newInventory(region string) inventory {
	recorded := upstreampricing.InitialOnDemandPricesAWS[Region]
	if region == Region {
		return inventory{catalog.InstanceTypes(), maps.Clone(catalog.OfferingsByZoneID()), maps.Clone(recorded)}
	}
	other := otherRegions[region]
	v := inventory{offered: map[string][]string{}, onDemand: map[ec2types.InstanceType]float64{}}
	for _, info := range catalog.InstanceTypes() {
		family := familyOf(string(info.InstanceType))
		random := randomFor(0, region, family)
		price := recorded[info.InstanceType] * other.premium * (1 + 0.15*random.Float64())
		has := func(missing float64) bool { return everywhere.MatchString(family) || random.Float64() >= missing }
		if !has(missingFromRegion) {
			continue
		}
		v.types, v.onDemand[info.InstanceType] = append(v.types, info), roundPrice(price)
		for zone := range 3 {
			if id := fmt.Sprintf("%s-az%d", other.zoneIDPrefix, zone+1); has(missingFromZone) {
				v.offered[id] = append(v.offered[id], string(info.InstanceType))
			}
		}
	}
	return v
}

func (v inventory) hardware(name string) (ec2types.InstanceTypeInfo, bool) {
	for i := range v.types {
		if string(v.types[i].InstanceType) == name {
			return v.types[i], true
		}
	}
	return ec2types.InstanceTypeInfo{}, false
}

// shuffleZones keeps use1-az3, which offers few types, out of the zones a to d that specs rely on.
func shuffleZones(random *rand.Rand, region string, ids []string) []Zone {
	const sparse = "use1-az3"
	shuffled := lo.Without(ids, sparse)
	random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	if len(shuffled) < len(ids) {
		shuffled = slices.Insert(shuffled, 4+random.IntN(2), sparse)
	}
	return lo.Map(shuffled, func(id string, i int) Zone {
		letter := string(rune('a' + i))
		return Zone{Name: region + letter, ID: id, SubnetID: "subnet-0" + letter}
	})
}

// InstanceTypes returns the names of the region's types.
func (s *Simulator) InstanceTypes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.Map(s.inventory.types, func(info ec2types.InstanceTypeInfo, _ int) string { return string(info.InstanceType) })
}

// AddInstanceType has every zone offer a new type, with the hardware of one in the catalogue and an hourly on-demand
// price: AddInstanceType("m9g.large", "m8g.large", 0.098). Call it before the controller starts, which asks for types
// and prices only twice a day.
func (s *Simulator) AddInstanceType(name, like string, price float64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, exists := s.inventory.hardware(name); exists {
		return fmt.Errorf("%s already has the instance type %s", s.Region(), name)
	}
	info, found := inventory{types: catalog.InstanceTypes()}.hardware(like)
	if !found {
		return fmt.Errorf("the catalogue has no instance type %q to model %s on", like, name)
	}
	if price <= 0 {
		return fmt.Errorf("the price of %s is %v, and must be above 0", name, price)
	}
	info.InstanceType = ec2types.InstanceType(name)
	s.inventory.types, s.inventory.onDemand[info.InstanceType] = append(slices.Clip(s.inventory.types), info), price
	for id, names := range s.inventory.offered {
		s.inventory.offered[id] = append(slices.Clip(names), name)
	}
	return nil
}

// KeepInstanceTypes has the region sell only the types whose names match. Call it before the controller starts.
func (s *Simulator) KeepInstanceTypes(names *regexp.Regexp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inventory.types = lo.Filter(s.inventory.types, func(info ec2types.InstanceTypeInfo, _ int) bool { return names.MatchString(string(info.InstanceType)) })
	for id, offered := range s.inventory.offered {
		s.inventory.offered[id] = lo.Filter(offered, func(name string, _ int) bool { return names.MatchString(name) })
	}
}

func familyOf(instanceType string) string {
	family, _, _ := strings.Cut(instanceType, ".")
	return family
}

// randomFor gives the same numbers for the same seed and words, whatever was drawn before.
func randomFor(seed uint64, words ...string) *rand.Rand {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(strings.Join(words, "/")))
	return rand.New(rand.NewPCG(seed, hash.Sum64()))
}

// roundPrice keeps the six decimals that EC2 gives.
func roundPrice(price float64) float64 { return math.Round(price*1e6) / 1e6 }
