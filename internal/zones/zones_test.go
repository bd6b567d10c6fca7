package zones

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheFirstWholePairWins(t *testing.T) {
	g, m := NewWithT(t), Map{}
	for _, pair := range [][2]string{{"us-east-1a", ""}, {"us-east-1a", "use1-az4"}, {"us-east-1a", "use1-az1"}, {"us-east-1b", "use1-az4"}, {"", "use1-az2"}} {
		m.Learn(pair[0], pair[1])
	}
	g.Expect(m).To(Equal(Map{"us-east-1a": "use1-az4"}))
	g.Expect([]string{m.Name("use1-az4"), m.Name("use1-az1"), m.Name("")}).To(Equal([]string{"us-east-1a", "", ""}))
}

func TestNamesAndIDsAreToldApart(t *testing.T) {
	for _, zone := range []struct{ name, id, region string }{
		{"us-east-1a", "use1-az4", "us-east-1"},
		{"us-gov-west-1b", "usgw1-az2", "us-gov-west-1"},
		{"us-west-2-lax-1a", "usw2-lax1-az1", "us-west-2"},
		{"us-east-1-wl1-bos-wlz-1", "use1-wl1-bos-wlz1", "us-east-1"},
	} {
		g := NewWithT(t)
		g.Expect([]bool{IsName(zone.name), IsID(zone.id), IsName(zone.id), IsID(zone.name), IsName(zone.region)}).
			To(Equal([]bool{true, true, false, false, false}), zone.name)
		g.Expect(Region(zone.name)).To(Equal(zone.region))
	}
}
