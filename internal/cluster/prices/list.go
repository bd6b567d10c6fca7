// Package prices knows what an instance costs: from the controller's own metrics or, where that is true, from the
// static list that Karpenter is built with.
package prices

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

const (
	metricPrefix    = "karpenter_cloudprovider_instance_type_offering_"
	priceMetric     = metricPrefix + "price_estimate"
	availableMetric = metricPrefix + "available"

	// mostBytes bounds all of the text, and mostRows the series that are kept. The largest region has about 40,000.
	mostBytes   = 512 << 20
	mostRows    = 500_000
	longestLine = 1 << 20
)

// ErrNone means that the metrics have no offering.
var ErrNone = errors.New("it has no " + priceMetric + ": only the leader has those, from a minute after the first NodePool is Ready")

// Source says where a price comes from. The values are in the plugin's JSON.
type Source string

// The sources.
const (
	// Controller is the leader's metrics, and Given the same text from --prices.
	Controller Source = "controller"
	Given      Source = "given"
	// Static is Karpenter's built-in list of on-demand prices.
	Static Source = "static"
)

// Words completes "at ...".
func (s Source) Words() string {
	return map[Source]string{Controller: "the controller's prices", Given: "the prices from --prices", Static: "Karpenter's built-in on-demand prices"}[s]
}

// HoursInMonth is the figure that AWS goes by.
const HoursInMonth = 730

// Offering is one way to buy an instance type.
type Offering struct {
	Type         string `json:"type"`
	CapacityType string `json:"capacityType"`
	Zone         string `json:"zone"`
}

// OfferingOfNode reads what a Node or a NodeClaim was bought as, from its labels.
func OfferingOfNode(labels map[string]string) Offering {
	return Offering{Type: labels[corev1.LabelInstanceTypeStable], CapacityType: labels[karpv1.CapacityTypeLabelKey], Zone: labels[corev1.LabelTopologyZone]}
}

// Row is what the controller knows of an offering.
type Row struct {
	Offering
	// Hourly is 0 if the controller has no price, and then it launches none.
	Hourly    float64 `json:"hourly"`
	Available bool    `json:"available"`
}

// List is the prices that the controller decides by, NodeOverlays included. A nil List has none.
type List struct {
	Source Source
	rows   map[Offering]Row
	// onDemand has a price for each type, which serves for the zones that the controller has yet to look at.
	onDemand map[string]float64
	zones    sets.Set[string]
	// open are the zones in which some offering is available.
	open sets.Set[string]
	// spotKnown is false until the controller's first refresh, before which it repeats the on-demand prices.
	spotKnown bool
}

// NewList leaves out reservations, whose rows may be mere fillers.
func NewList(source Source, rows []Row) *List {
	l := &List{Source: source, rows: map[Offering]Row{}, onDemand: map[string]float64{}, zones: sets.New[string](), open: sets.New[string]()}
	for _, row := range rows {
		if row.CapacityType == karpv1.CapacityTypeReserved {
			continue
		}
		l.rows[row.Offering] = row
		l.zones.Insert(row.Zone)
		if row.Available {
			l.open.Insert(row.Zone)
		}
		l.onDemand[row.Type] += 0
		if row.CapacityType == karpv1.CapacityTypeOnDemand {
			l.onDemand[row.Type] = max(l.onDemand[row.Type], row.Hourly)
		}
	}
	// The spot prices may come first, or the on-demand ones. So a spot price is still a copy if it equals either list's.
	copied, own := 0, 0
	for _, row := range l.rows {
		if row.CapacityType != karpv1.CapacityTypeSpot || row.Hourly == 0 {
			continue
		}
		if builtIn, _ := BuiltIn(row.Type, zones.Region(row.Zone)); row.Hourly == l.onDemand[row.Type] || row.Hourly == builtIn {
			copied++
		} else {
			own++
		}
	}
	l.spotKnown = own > 0 && own*2 >= copied
	return l
}

// Parse reads the text that the controller serves at /metrics.
func Parse(source Source, metrics io.Reader) (*List, error) {
	wanted, err := offeringLines(metrics)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(wanted)
	if problem, malformed := errors.AsType[expfmt.ParseError](err); malformed {
		return nil, fmt.Errorf("a line of %s* is not in Prometheus's text format: %s", metricPrefix, text.Truncate(problem.Msg, 200))
	} else if err != nil {
		return nil, err
	}
	// Text that was cut down to the prices says nothing against any offering.
	available := map[Offering]bool{}
	for _, series := range families[availableMetric].GetMetric() {
		available[offeringOf(series)] = series.GetUntyped().GetValue() > 0
	}
	var rows []Row
	for _, series := range families[priceMetric].GetMetric() {
		row := Row{Offering: offeringOf(series), Hourly: series.GetUntyped().GetValue()}
		if row.Type == "" || row.CapacityType == "" || row.Zone == "" || !(row.Hourly >= 0) || math.IsInf(row.Hourly, 1) {
			return nil, fmt.Errorf("a series of %s needs instance_type, capacity_type, zone and a price, and one has %s", priceMetric, text.Quote(fmt.Sprint(row.Offering, " ", row.Hourly)))
		}
		row.Available = lo.ValueOr(available, row.Offering, row.Hourly > 0)
		rows = append(rows, row)
	}
	list := NewList(source, rows)
	if len(list.rows) == 0 {
		return nil, ErrNone
	}
	// The prices come last, so text that is cut short would make the rest of the types seem not to exist.
	if unpriced := lo.CountBy(lo.Keys(available), func(o Offering) bool {
		return available[o] && o.CapacityType != karpv1.CapacityTypeReserved && !lo.HasKey(list.rows, o)
	}); unpriced > 0 {
		return nil, fmt.Errorf("it is cut short: it has no price for %s", text.Count(unpriced, "available offering"))
	}
	return list, nil
}

// offeringLines spares the parser the other metrics, of which there is one for each pod.
func offeringLines(metrics io.Reader) (*bytes.Buffer, error) {
	limited := &io.LimitedReader{R: text.Decode(metrics), N: mostBytes}
	lines := bufio.NewScanner(limited)
	lines.Buffer(nil, longestLine)
	wanted := &bytes.Buffer{}
	for count := 0; lines.Scan(); {
		if line := bytes.TrimSpace(lines.Bytes()); bytes.HasPrefix(line, []byte(metricPrefix)) {
			if count++; count > mostRows {
				return nil, fmt.Errorf("it has more than %d series of offerings", mostRows)
			}
			wanted.Write(line)
			wanted.WriteByte('\n')
		}
	}
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("it is larger than %d MiB", mostBytes>>20)
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return nil, errors.New("it has a line of over 1 MiB, so it is not the text of /metrics")
	}
	return wanted, lines.Err()
}

func offeringOf(series *dto.Metric) Offering {
	labels := lo.SliceToMap(series.GetLabel(), func(label *dto.LabelPair) (string, string) { return label.GetName(), label.GetValue() })
	return Offering{labels["instance_type"], labels["capacity_type"], labels["zone"]}
}

// Rows returns every row, in order.
func (l *List) Rows() []Row {
	return slices.SortedFunc(maps.Values(l.rows), func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.CapacityType, b.CapacityType), cmp.Compare(a.Zone, b.Zone))
	})
}

// Types returns the name of every instance type of the region, in order.
func (l *List) Types() []string { return slices.Sorted(maps.Keys(l.onDemand)) }

// Has tells whether the region has an instance type.
func (l *List) Has(instanceType string) bool { return lo.HasKey(l.onDemand, instanceType) }

// Regions has one item, for the list of a real controller.
func (l *List) Regions() []string {
	return lo.Uniq(lo.Map(sets.List(l.zones), func(zone string, _ int) string { return zones.Region(zone) }))
}

// Covers tells whether the list has the offerings of a zone.
func (l *List) Covers(zone string) bool { return l != nil && l.zones.Has(zone) }

// Closed tells whether the controller launches nothing at all in a zone. A shortage takes offerings away one by one,
// and a zonal shift or a full subnet takes them all. The list does not say which it is.
func (l *List) Closed(zone string) bool { return l.Covers(zone) && !l.open.Has(zone) }

// Row returns false for an offering that the controller has not looked at, or that does not exist.
func (l *List) Row(offering Offering) (Row, bool) {
	if l == nil {
		return Row{}, false
	}
	row, listed := l.rows[offering]
	return row, listed
}

// SpotKnown tells whether the list has real spot prices.
func (l *List) SpotKnown() bool { return l != nil && l.spotKnown }

// Price returns what an offering costs an hour. The source is "" if that is not known.
func (l *List) Price(offering Offering) (float64, Source) {
	row, listed := l.Row(offering)
	switch region := zones.Region(offering.Zone); {
	case offering.CapacityType == karpv1.CapacityTypeSpot && l.SpotKnown() && row.Hourly > 0:
		return row.Hourly, l.Source
	case offering.CapacityType != karpv1.CapacityTypeOnDemand:
	case listed && row.Hourly > 0:
		return row.Hourly, l.Source
	case l != nil && !listed && l.onDemand[offering.Type] > 0:
		return l.onDemand[offering.Type], l.Source
	case l == nil && slices.Contains(builtInRegions, region):
		if hourly, known := BuiltIn(offering.Type, region); known {
			return hourly, Static
		}
	}
	return 0, ""
}

// builtInRegions are those for which Karpenter's own list is true, and in dollars. For any other it repeats us-east-1's.
var builtInRegions = []string{"us-east-1", "us-gov-east-1", "us-gov-west-1"}

// builtIn holds a pricing.Provider by region.
var builtIn sync.Map

// BuiltIn returns the on-demand price with which the controller starts. Unless [List.Price] gives it too, it serves
// only to put types in a likely order.
func BuiltIn(instanceType, region string) (float64, bool) {
	provider, made := builtIn.Load(region)
	if !made {
		provider, _ = builtIn.LoadOrStore(region, pricing.NewDefaultProvider(nil, nil, region, true))
	}
	return provider.(pricing.Provider).OnDemandPrice(ec2types.InstanceType(instanceType))
}

// Avoids tells whether the controller lists an offering, and would not launch it just now.
func (l *List) Avoids(o Offering) bool {
	row, listed := l.Row(o)
	return listed && !row.Available
}
