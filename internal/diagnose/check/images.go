package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const ImageFamily Code = "ImageFamily"

var imageFamilyRule = rule{class: imageFamilies, docs: docs{ImageFamily: "An image is not of the class's AMI family"}}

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
	if !currentCondition(class, awsv1.ConditionTypeAMIsReady).IsTrue() {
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

// imageFamilyOf returns the family that all of the class's images have, or "".
func imageFamilyOf(class *awsv1.EC2NodeClass) string {
	if families := lo.UniqMap(selectedImages(class), func(i image, _ int) string { return i.family }); len(families) == 1 {
		return families[0]
	}
	return ""
}

func isWindows(family string) bool { return strings.HasPrefix(family, "Windows") }

// imageFamilies finds images that cannot read the user data which Karpenter writes for the class's family.
func imageFamilies(p *classPass) []Finding {
	wanted, known := lo.Find(publishedImages, func(published publishedImage) bool { return published.family == p.family })
	if !known {
		return nil
	}
	var findings []Finding
	for _, i := range selectedImages(p.class) {
		finding := Finding{Severity: Error, Code: ImageFamily, Field: i.field}
		if i.own {
			finding.Severity = Note
		}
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
