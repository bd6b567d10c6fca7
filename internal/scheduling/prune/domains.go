package prune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// LabelValues is equal for types that have the same values for each of the keys.
func LabelValues(it *cloudprovider.InstanceType, keys ...string) string {
	var all strings.Builder
	for _, key := range keys {
		if r := it.Requirements[key]; r != nil {
			fmt.Fprint(&all, r.Operator(), slices.Sorted(slices.Values(r.Values())))
		}
		all.WriteByte(';')
	}
	return all.String()
}

// WithDomains adds to kept the few of the other types that bring further values of the topology keys. The scheduler
// counts a value as a domain even if the pool cannot launch that type, or no pod tolerates the pool.
func WithDomains(kept, others []*cloudprovider.InstanceType, keys []string) []*cloudprovider.InstanceType {
	seen := sets.New[[2]string]()
	bringsMore := func(it *cloudprovider.InstanceType, _ int) bool {
		known := len(seen)
		for _, key := range keys {
			seen.Insert([2]string{key, LabelValues(it, key)})
		}
		return len(seen) > known
	}
	for i, it := range kept {
		bringsMore(it, i)
	}
	return slices.Concat(kept, lo.Filter(others, bringsMore))
}
