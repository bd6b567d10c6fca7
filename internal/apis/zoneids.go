package apis

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

// SplitZoneIDs returns the entries of a [ZoneIDsAnnotation], whatever their case and spacing, without judging them.
func SplitZoneIDs(value string) []string {
	return lo.Compact(lo.Map(strings.Split(value, ","), func(id string, _ int) string { return strings.ToLower(strings.TrimSpace(id)) }))
}

// ParseZoneIDs reads a [ZoneIDsAnnotation]. Each ID must be one of selected, the zones of the class's selected subnets.
func ParseZoneIDs(value string, selected zones.Map) ([]string, error) {
	ids := SplitZoneIDs(value)
	choices := lo.MapToSlice(selected, func(name, id string) string { return id + " (" + name + ")" })
	slices.Sort(choices)
	advice := "Valid IDs: " + strings.Join(choices, ", ")
	if len(ids) == 0 {
		return nil, errors.New("it names no AZ ID. " + advice)
	}
	if unknown := lo.Without(ids, lo.Values(selected)...); len(unknown) > 0 {
		quoted := lo.Map(unknown, func(id string, _ int) string { return text.Quote(id) })
		return nil, fmt.Errorf("no selected subnet is in %s. %s", text.Truncate(strings.Join(quoted, " or "), 200), advice)
	}
	return ids, nil
}
