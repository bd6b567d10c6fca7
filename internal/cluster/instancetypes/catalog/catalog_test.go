package catalog_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
)

func TestEveryOfferingIsOfAKnownType(t *testing.T) {
	g := NewWithT(t)
	known := map[string]bool{}
	for _, info := range catalog.InstanceTypes() {
		known[string(info.InstanceType)] = true
	}
	g.Expect(known).To(HaveLen(1167))
	g.Expect(catalog.OfferingsByZoneID()).To(HaveLen(6))
	for zoneID, names := range catalog.OfferingsByZoneID() {
		for _, name := range names {
			g.Expect(known[name]).To(BeTrue(), "%s in %s", name, zoneID)
		}
	}
}
