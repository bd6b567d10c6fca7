package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/text"
)

// publishedImage is how AWS names the images of one family, and their SSM parameters.
type publishedImage struct {
	family  string
	pattern *regexp.Regexp
	// example is the start of a name, and version the form that follows the @ of an alias.
	example string
	version *regexp.Regexp
}

var (
	datedVersion = regexp.MustCompile(`^v20[0-9]{6}$`)
	// AL2023 comes first, since a name that mentions it is not of AL2 however it starts.
	publishedImages = []publishedImage{
		{awsv1.AMIFamilyAL2023, regexp.MustCompile(`^amazon-eks-.*al2023|^/aws/service/eks/.*/amazon-linux-2023/`), "amazon-eks-node-al2023-", datedVersion},
		{awsv1.AMIFamilyAL2, regexp.MustCompile(`^amazon-eks-(node-1\.|gpu-node-|arm64-node-)|^/aws/service/eks/.*/amazon-linux-2(-arm64|-gpu)?/`), "amazon-eks-node-1.", datedVersion},
		{awsv1.AMIFamilyBottlerocket, regexp.MustCompile(`^bottlerocket-aws-|^/aws/service/bottlerocket/`), "bottlerocket-aws-k8s-", regexp.MustCompile(`^v?[0-9]+\.[0-9]+\.[0-9]+`)},
		{awsv1.AMIFamilyWindows2019, regexp.MustCompile(`(^|/)Windows_Server-2019-`), "Windows_Server-2019-", nil},
		{awsv1.AMIFamilyWindows2022, regexp.MustCompile(`(^|/)Windows_Server-2022-`), "Windows_Server-2022-", nil},
		{awsv1.AMIFamilyWindows2025, regexp.MustCompile(`(^|/)Windows_Server-2025-`), "Windows_Server-2025-", nil},
	}
	// bothAmazonLinuxes matches a wildcard that was written before AL2023's images shared AL2's prefix.
	bothAmazonLinuxes = regexp.MustCompile(`^\**amazon-eks-(node-?)?\*+$`)
	armName           = regexp.MustCompile(`arm64|aarch64`)
)

// image is what a selector term, or the status, tells of an image.
type image struct {
	field, name string
	// family and arch are "" where the name does not tell.
	family, arch string
	// own says that the image is not AWS's, so its name is only a hint.
	own bool
}

func newImage(field, name string) image {
	published, _ := lo.Find(publishedImages, func(p publishedImage) bool { return p.pattern.MatchString(strings.TrimLeft(name, "*")) })
	i := image{field: field, name: name, family: published.family}
	switch {
	case i.family == "":
	case armName.MatchString(name):
		i.arch = karpv1.ArchitectureArm64
	case strings.Contains(name, "x86_64"), i.family == awsv1.AMIFamilyAL2:
		i.arch = karpv1.ArchitectureAmd64
	}
	return i
}

// selectedImages returns one image for each term.
func selectedImages(class *awsv1.EC2NodeClass) []image {
	return lo.Map(class.Spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm, index int) image {
		field := fmt.Sprintf("spec.%s[%d]", AMIs, index)
		if t.Alias != "" {
			return image{field: field + ".alias", name: t.Alias, family: aliased(t.Alias).family}
		}
		i := newImage(field, lo.CoalesceOrEmpty(t.SSMParameter, t.Name, t.Tags["Name"]))
		// AWS's tags cannot be seen from another account. 602401143452 publishes the EKS images.
		i.own = len(t.Tags) > 0 || !slices.Contains([]string{"", "amazon", "602401143452"}, t.Owner)
		if resolved, ok := lo.Find(currentImages(class), func(ami awsv1.AMI) bool { return t.ID != "" && ami.ID == t.ID }); ok {
			i = newImage(field, resolved.Name)
		}
		return i
	})
}

// currentImages returns nothing unless the class's status answers its present spec.
func currentImages(class *awsv1.EC2NodeClass) []awsv1.AMI {
	if ready, current := condition(class, awsv1.ConditionTypeAMIsReady); !current || ready.Status != "True" {
		return nil
	}
	return class.Status.AMIs
}

// aliased avoids EC2NodeClass.Alias, which exits the process on a malformed alias.
func aliased(alias string) publishedImage {
	published, _ := lo.Find(publishedImages, func(p publishedImage) bool { return strings.HasPrefix(alias, strings.ToLower(p.family)+"@") })
	return published
}

// familyOf returns the family for which Karpenter writes the class's user data, or "" if it is not known.
func familyOf(class *awsv1.EC2NodeClass) string {
	if class.Spec.AMIFamily != nil {
		return *class.Spec.AMIFamily
	}
	term, _ := lo.Find(class.Spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm) bool { return t.Alias != "" })
	return aliased(term.Alias).family
}

func isWindows(family string) bool { return strings.HasPrefix(family, "Windows") }

// imageFamilies finds images that cannot read the user data which Karpenter writes for the class's family.
func imageFamilies(class *awsv1.EC2NodeClass) []Finding {
	wanted, known := lo.Find(publishedImages, func(p publishedImage) bool { return p.family == familyOf(class) })
	if !known {
		return nil
	}
	var findings []Finding
	for _, i := range selectedImages(class) {
		finding := Finding{Severity: lo.Ternary(i.own, Note, Error), Code: ImageFamily, Field: i.field}
		selects := fmt.Sprintf("%s selects %s", i.field, text.Quote(i.name))
		finding.Fix = fmt.Sprintf("Select an image named %s..., or write amiFamily: %s.", wanted.example, i.family)
		switch {
		case bothAmazonLinuxes.MatchString(i.name):
			finding.Severity = Note
			finding.Problem = fmt.Sprintf("%s, which matches AL2 and AL2023 images of every Kubernetes version. Karpenter takes the newest, whatever amiFamily says.", selects)
			finding.Fix = fmt.Sprintf("Start the name with %s and give the Kubernetes version, or use an alias.", wanted.example)
		case i.family == "", i.family == wanted.family, strings.HasSuffix(i.field, ".alias"): // the CRD judges an alias
			continue
		case isWindows(i.family) && isWindows(wanted.family):
			finding.Problem = fmt.Sprintf("%s, an image of %s, but amiFamily is %s. Karpenter expects another Windows build than its nodes will have.", selects, i.family, wanted.family)
		default:
			finding.Problem = fmt.Sprintf("%s, which is an image of %s, but amiFamily is %s. Instances get user data that they cannot read, and never join.", selects, i.family, wanted.family)
		}
		findings = append(findings, finding)
	}
	return findings
}

// aliasVersions finds versions that no release has. In a cluster, the class's status says the same.
func aliasVersions(class *awsv1.EC2NodeClass) []Finding {
	if _, current := condition(class, awsv1.ConditionTypeAMIsReady); current {
		return nil
	}
	return lo.FilterMap(class.Spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm, index int) (Finding, bool) {
		field, published := fmt.Sprintf("spec.%s[%d].alias", AMIs, index), aliased(t.Alias)
		_, version, _ := strings.Cut(t.Alias, "@")
		return Finding{
			Severity: Error, Code: TermMatchesNothing, Field: field,
			Problem: fmt.Sprintf("%s is %s, and no release of %s has a version of that form.", field, text.Quote(t.Alias), published.family),
			Fix:     fmt.Sprintf("After the @, write latest or a release such as %s.", lo.Ternary(published.version == datedVersion, "v20250123", "v1.32.0")),
		}, published.version != nil && version != awsv1.AliasVersionLatest && !published.version.MatchString(version)
	})
}

// withImage returns the types that one of the class's images can boot, or all of them if its images are not known.
// The scheduler ignores images, so it makes claims for the other types too, and those fail to launch.
func withImage(types []*cloudprovider.InstanceType, class *awsv1.EC2NodeClass) []*cloudprovider.InstanceType {
	if class == nil {
		return types
	}
	if amis := currentImages(class); len(amis) > 0 {
		bootable := lo.Keyify(slices.Concat(lo.Values(amifamily.MapToInstanceTypes(types, amis))...))
		return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return lo.HasKey(bootable, it) })
	}
	architectures := lo.Map(selectedImages(class), func(i image, _ int) string { return i.arch })
	if len(architectures) == 0 || slices.Contains(architectures, "") {
		return types
	}
	return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool {
		return slices.ContainsFunc(architectures, it.Requirements.Get(corev1.LabelArchStable).Has)
	})
}

func noImage(allowed []*cloudprovider.InstanceType, class *awsv1.EC2NodeClass) Finding {
	example := lo.MinBy(allowed, func(a, b *cloudprovider.InstanceType) bool { return a.Name < b.Name })
	return Finding{
		Severity: Error, Code: NoImage, Field: refField + ".name",
		Problem: fmt.Sprintf("EC2NodeClass %s has no image for any instance type that this pool allows, such as %s (%s).",
			class.Name, example.Name, example.Requirements.Get(corev1.LabelArchStable).Any()),
		Fix: "Add an image for that architecture and accelerator to the class's spec.amiSelectorTerms, or allow types that its images suit.",
	}
}
