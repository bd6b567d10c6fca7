package awssim

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
)

// attributes are the values by which a Describe call can filter one resource.
type attributes struct {
	tags   []ec2types.Tag
	fields map[string][]string
}

func (a attributes) values(filter string) (values []string, known bool) {
	tags := tagMap(a.tags)
	if filter == "tag-key" {
		return slices.Collect(maps.Keys(tags)), true
	}
	if key, isTag := strings.CutPrefix(filter, "tag:"); isTag {
		if value, found := tags[key]; found {
			return []string{value}, true
		}
		return nil, true
	}
	values, known = a.fields[filter]
	return values, known
}

// filtered keeps the items that match every filter, by any of its values.
func filtered[T any](items []T, filters []ec2types.Filter, describe func(T) attributes) ([]T, *Error) {
	for _, filter := range filters {
		var kept []T
		wanted := wildcards(filter.Values)
		for _, item := range items {
			values, known := describe(item).values(lo.FromPtr(filter.Name))
			if !known {
				return nil, errorf("InvalidParameterValue", "The filter '%s' is invalid", lo.FromPtr(filter.Name))
			}
			if slices.ContainsFunc(values, wanted.MatchString) {
				kept = append(kept, item)
			}
		}
		items = kept
	}
	return items, nil
}

func wildcards(patterns []string) *regexp.Regexp {
	expand := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	alternatives := lo.Map(patterns, func(pattern string, _ int) string { return expand.Replace(regexp.QuoteMeta(pattern)) })
	return regexp.MustCompile("^(?:" + strings.Join(alternatives, "|") + ")$")
}

// page returns at most size items. EC2 may send fewer than MaxResults asks for, so callers pass small sizes.
func page[T any](items []T, token *string, size int) ([]T, *string) {
	start, _ := strconv.Atoi(lo.FromPtr(token))
	if start+size < len(items) {
		return items[start : start+size], new(strconv.Itoa(start + size))
	}
	return items[min(start, len(items)):], nil
}

func tagList(tags map[string]string) []ec2types.Tag {
	return lo.Map(slices.Sorted(maps.Keys(tags)), func(key string, _ int) ec2types.Tag {
		return ec2types.Tag{Key: new(key), Value: new(tags[key])}
	})
}

func tagMap(tags []ec2types.Tag) map[string]string {
	return lo.SliceToMap(tags, func(tag ec2types.Tag) (string, string) { return lo.FromPtr(tag.Key), lo.FromPtr(tag.Value) })
}

// requestTags returns the tags for a new resource, if they are those that the IAM policy demands.
func requestTags(specifications []ec2types.TagSpecification, resource ec2types.ResourceType) (map[string]string, *Error) {
	specification, _ := lo.Find(specifications, func(s ec2types.TagSpecification) bool { return s.ResourceType == resource })
	tags := tagMap(specification.Tags)
	_, hasPool := tags["karpenter.sh/nodepool"]
	if !hasPool || tags["kubernetes.io/cluster/"+ClusterName] != "owned" || tags["eks:eks-cluster-name"] != ClusterName {
		return nil, denied("a new %s must be tagged with its cluster and NodePool", resource)
	}
	return tags, nil
}

func sortedValues[V any](byKey map[string]V) []V {
	return lo.Map(slices.Sorted(maps.Keys(byKey)), func(key string, _ int) V { return byKey[key] })
}
