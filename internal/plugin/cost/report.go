// Package cost says what Karpenter's nodes cost, who uses them, how low the bill could go, and what would lower it.
package cost

import (
	"encoding/json"
	"strconv"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
)

// None names the part that has what belongs to no pool, no namespace or no known zone. No object can have this name.
const None = "(none)"

// Money is in millionths of a dollar an hour, so that parts add up exactly. In JSON it is in dollars an hour.
type Money int64

const dollar Money = 1e6

// Dollars returns dollars an hour.
func (m Money) Dollars() float64 { return float64(m) / float64(dollar) }

// MarshalJSON implements json.Marshaler.
func (m Money) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, m.Dollars(), 'f', -1, 64), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *Money) UnmarshalJSON(data []byte) error {
	var dollars float64
	err := json.Unmarshal(data, &dollars)
	*m = moneyOf(dollars)
	return err
}

// Report is the JSON of `cost`, to which fields may only be added.
type Report struct {
	Split
	// Floor is a lower bound for the pods on the priced nodes, in any of the pools. It is nil if no node has a price.
	Floor *Money `json:"floor"`
	// FloorDoubt says what the floor had to take to be free.
	FloorDoubt  string        `json:"floorDoubt,omitempty"`
	PriceSource prices.Source `json:"priceSource"`
	// Basis is a sentence on what the prices are, and are not.
	Basis string `json:"basis"`
	// Nodes counts Karpenter's instances, and UnpricedNodes those of them that the bill leaves out. OtherNodes are not Karpenter's.
	Nodes         int `json:"nodes"`
	UnpricedNodes int `json:"unpricedNodes"`
	OtherNodes    int `json:"otherNodes"`

	// Each of these four adds up to the whole, and has the dearest first.
	NodePools     []Pool `json:"nodePools"`
	Namespaces    []Part `json:"namespaces"`
	CapacityTypes []Part `json:"capacityTypes"`
	ZoneIDs       []Part `json:"zoneIDs"`

	// Savings take one merge patch each. OtherSavings take more: several patches, a setting, or another controller.
	// Choices carry a risk that only the owner can judge. Each list has the largest first.
	Savings      []Saving `json:"savings"`
	OtherSavings []Saving `json:"otherSavings"`
	Choices      []Saving `json:"choices"`
	// Searched is false if no savings were looked for. Unsearched are the pools for which the time did not suffice.
	Searched   bool     `json:"searched"`
	Unsearched []string `json:"unsearched"`

	// LeftOut has a sentence for each kind of node or pod that the figures do not cover.
	LeftOut  []string `json:"leftOut"`
	Unknowns []string `json:"unknowns"`
}

// Split is a sum of money, and its three parts.
type Split struct {
	Hourly Money `json:"hourly"`
	// Requested is what pods request, other than DaemonSets' and static ones.
	Requested  Money `json:"requested"`
	DaemonSets Money `json:"daemonSets"`
	Idle       Money `json:"idle"`
}

// Add adds each part.
func (s *Split) Add(more Split) {
	s.Hourly += more.Hourly
	s.Requested += more.Requested
	s.DaemonSets += more.DaemonSets
	s.Idle += more.Idle
}

// Part is a share of the bill.
type Part struct {
	Name string `json:"name"`
	Split
}

// Pool is a NodePool's share.
type Pool struct {
	Part
	Nodes         int `json:"nodes"`
	UnpricedNodes int `json:"unpricedNodes"`
	// Floor is for the pods on its priced nodes, in this pool alone. It is nil if it has no such node.
	Floor *Money `json:"floor"`
}

// Saving is a change that lowered the bill in a rehearsal.
type Saving struct {
	// ID is its place among all three lists, from 1. Overlaps are those that it cannot simply be added to.
	ID       int   `json:"id"`
	Overlaps []int `json:"overlaps"`
	// Kind, Namespace and Name are of the object to patch. Patch is nil unless it is all that has to be done.
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	Patch     json.RawMessage `json:"patch,omitempty"`
	Message   string          `json:"message"`
	Hourly    Money           `json:"hourly"`
	// Choice and Risk are set only in Report.Choices.
	Choice string `json:"choice,omitempty"`
	Risk   string `json:"risk,omitempty"`
	// Fix has every step, and what the rehearsal restarted. NodeClaims are those that go.
	Fix        diagnose.Fix `json:"fix"`
	NodeClaims []string     `json:"nodeClaims"`
}
