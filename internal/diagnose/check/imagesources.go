package check

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	ImageByTag   Code = "ImageByTag"
	RetiredImage Code = "RetiredImage"
)

var imageSourceRule = rule{class: imageSources, docs: docs{
	ImageByTag:   "An image is selected by a tag that AWS's images do not carry",
	RetiredImage: "AL2 has no images for Kubernetes 1.33 and later",
}}

const lastAL2Minor = 32

var (
	kubernetesMinor = regexp.MustCompile(`[-/]1\.([0-9]{2})\b`)
	clusterTag      = regexp.MustCompile(`^(karpenter\.sh/discovery|kubernetes\.io/(cluster|role)/.*|aws:eks:cluster-name|eks:cluster-name)$`)
)

// imageSources finds terms that are likely to select no image. Once the class has a status, that tells for sure.
func imageSources(p *classPass) []Finding {
	if currentCondition(p.class, awsv1.ConditionTypeAMIsReady) != nil {
		return nil
	}
	var findings []Finding
	for index, i := range selectedImages(p.class) {
		findings = slices.Concat(findings, retiredImage(i), p.imageByTag(p.class.Spec.AMISelectorTerms[index], i.field))
	}
	return findings
}

func retiredImage(i image) []Finding {
	if i.family != awsv1.AMIFamilyAL2 || i.own {
		return nil
	}
	finding := Finding{Severity: Note, Code: RetiredImage, Field: i.field, Fix: "Move to AL2023, with alias: al2023@latest. Its user data is a NodeConfig, and it has no bootstrap.sh."}
	minor, _ := strconv.Atoi(lo.LastOrEmpty(kubernetesMinor.FindStringSubmatch(i.name)))
	switch {
	case strings.HasSuffix(i.field, ".alias"):
		finding.Problem = fmt.Sprintf("%s is an al2 alias. Karpenter refuses every one on Kubernetes 1.33 and later, so there the class gets no image.", i.field)
	case minor > lastAL2Minor:
		finding.Problem = fmt.Sprintf("%s selects %s, and AWS publishes no AL2 image for Kubernetes 1.33 and later.", i.field, text.Quote(i.name))
	default:
		return nil
	}
	return []Finding{finding}
}

// imageByTag finds a term that was copied from those for subnets and security groups, or that asks AWS's images for a tag.
func (p *classPass) imageByTag(term awsv1.AMISelectorTerm, field string) []Finding {
	if len(term.Tags) == 0 {
		return nil
	}
	spec, keys := p.class.Spec, slices.Sorted(maps.Keys(term.Tags))
	// Values that were skipped in a file are empty, and need not be equal.
	same := func(tags map[string]string) bool {
		return maps.Equal(tags, term.Tags) && !slices.Contains(lo.Values(tags), "")
	}
	copied := lo.EveryBy(keys, clusterTag.MatchString) ||
		slices.ContainsFunc(spec.SubnetSelectorTerms, func(t awsv1.SubnetSelectorTerm) bool { return same(t.Tags) }) ||
		slices.ContainsFunc(spec.SecurityGroupSelectorTerms, func(t awsv1.SecurityGroupSelectorTerm) bool { return same(t.Tags) })
	ownImage := term.Owner != "" || term.Name != "" && newImage("", term.Name).family == "" || p.family == awsv1.AMIFamilyCustom
	if term.Owner != "amazon" && (!copied || ownImage) {
		return nil
	}
	alias := "al2023"
	if p.family != "" && p.family != awsv1.AMIFamilyCustom && p.family != awsv1.AMIFamilyAL2 {
		alias = strings.ToLower(p.family)
	}
	return []Finding{{
		Severity: Note, Code: ImageByTag, Field: field,
		Problem: fmt.Sprintf("%s selects by the tag %s, which AWS's images do not carry, so it finds an image only if you tagged one.", field, quotedList(keys)),
		Fix:     fmt.Sprintf("If AWS's image was meant, write alias: %s@latest as the only term.", alias),
	}}
}
