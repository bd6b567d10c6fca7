package awssim_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

func inRegion(t *testing.T, region string) *awssim.Simulator {
	simulator := awssim.Start(awssim.Options{Region: region})
	t.Cleanup(simulator.Close)
	return simulator
}

func price(s *awssim.Simulator, name, capacityType string, zone int) float64 {
	return s.Price(awssim.Offering{InstanceType: name, Zone: s.Zones()[zone], CapacityType: capacityType})
}

func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}

func TestSpotPricesAreAsUnevenAsTheSpotAdvisors(t *testing.T) {
	g := NewWithT(t)
	general := regexp.MustCompile(`^[cmr]\d`)
	for seed := range uint64(4) {
		s, _ := start(t, seed)
		families := map[string][]float64{}
		for _, name := range s.InstanceTypes() {
			if onDemand := price(s, name, "on-demand", 0); onDemand > 0 && general.MatchString(name) {
				family, _, _ := strings.Cut(name, ".")
				families[family] = append(families[family], price(s, name, "spot", 0)/onDemand)
			}
		}
		shares := lo.Flatten(lo.Values(families))
		g.Expect(percentile(shares, 5)).To(BeNumerically("~", 0.23, 0.025))
		g.Expect(percentile(shares, 95)).To(BeNumerically("~", 0.53, 0.04))
		spreads := lo.MapToSlice(families, func(_ string, shares []float64) float64 { return slices.Max(shares) / slices.Min(shares) })
		g.Expect(percentile(spreads, 50)).To(BeNumerically("~", 1.9, 0.2))

		again, _ := start(t, seed)
		g.Expect(price(s, "m5.large", "spot", 0)).To(And(Equal(price(again, "m5.large", "spot", 0)), Not(Equal(price(s, "m5.large", "spot", 1)))))
	}
}

func TestAnotherRegionHasItsOwnZonesTypesAndPrices(t *testing.T) {
	g := NewWithT(t)
	home, ireland := inRegion(t, ""), inRegion(t, "eu-west-1")
	g.Expect(ireland.Zones()).To(HaveExactElements(HaveField("Name", "eu-west-1a"), HaveField("Name", "eu-west-1b"), HaveField("Name", "eu-west-1c")))
	g.Expect(ireland.Zones()).To(ConsistOf(HaveField("ID", "euw1-az1"), HaveField("ID", "euw1-az2"), HaveField("ID", "euw1-az3")))

	missing := lo.Without(home.InstanceTypes(), ireland.InstanceTypes()...)
	g.Expect(len(missing)).To(BeNumerically("~", 250, 150))
	g.Expect(price(ireland, missing[0], "on-demand", 0)).To(BeZero())

	premiums := lo.Map([]string{"m5.large", "c5.large", "r5.large", "m6i.large", "c6g.large", "t3.large"}, func(name string, _ int) float64 {
		return price(ireland, name, "on-demand", 0) / price(home, name, "on-demand", 0)
	})
	g.Expect(premiums).To(HaveEach(BeNumerically("~", 1.12, 0.08)))
	g.Expect(slices.Max(premiums) - slices.Min(premiums)).To(BeNumerically(">", 0.05))
}

func TestAnAddedTypeStaysInItsAccount(t *testing.T) {
	g := NewWithT(t)
	for _, region := range awssim.Regions() {
		s := inRegion(t, region)
		g.Expect(s.AddInstanceType("m9g.large", "m8g.large", 0.123)).To(Succeed())
		g.Expect(price(s, "m9g.large", "on-demand", 0)).To(Equal(0.123))
		g.Expect(s.InstanceTypes()).To(ContainElement("m9g.large"))
		g.Expect(s.AddInstanceType("m9g.large", "m8g.large", 1)).To(MatchError(ContainSubstring("already has")))
		g.Expect(s.AddInstanceType("m9g.xlarge", "m8g.xlarg", 1)).To(MatchError(ContainSubstring("m8g.xlarg")))
		g.Expect(s.AddInstanceType("m9g.xlarge", "m8g.xlarge", 0)).To(MatchError(ContainSubstring("above 0")))

		other := inRegion(t, region)
		g.Expect(other.InstanceTypes()).NotTo(ContainElement("m9g.large"))
		g.Expect(price(other, "m9g.large", "on-demand", 0)).NotTo(Equal(0.123))
	}
}
