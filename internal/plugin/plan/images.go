package plan

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose/drift"
)

const imagesField = "spec.amiSelectorTerms"

// The version in the name of one of EKS's images: ...-1.34-v20250915, or bottlerocket-...-v1.47.0-0d2f8a3c.
var imageVersion = regexp.MustCompile(`-(v[0-9]{8}|v[0-9]+\.[0-9]+\.[0-9]+)\b`)

func hasImageTerm(class *awsv1.EC2NodeClass, term awsv1.AMISelectorTerm) bool {
	return slices.ContainsFunc(class.Spec.AMISelectorTerms, func(other awsv1.AMISelectorTerm) bool { return reflect.DeepEqual(term, other) })
}

func imageTermsWithin(class, other *awsv1.EC2NodeClass) bool {
	return lo.EveryBy(class.Spec.AMISelectorTerms, func(term awsv1.AMISelectorTerm) bool { return hasImageTerm(other, term) })
}

func sameImageTerms(a, b *awsv1.EC2NodeClass) bool {
	return imageTermsWithin(a, b) && imageTermsWithin(b, a)
}

// imageOutlook is the class's images as far as one claim is concerned: at best and at worst, and why they differ from its own.
type imageOutlook struct {
	best, worst []awsv1.AMI
	why         string
}

func (s *scenario) imagesFor(o *outlook, claim *karpv1.NodeClaim) imageOutlook {
	own, other := []awsv1.AMI{{ID: claim.Status.ImageID}}, []awsv1.AMI{{ID: drift.Unseen}}
	if o.imagesKnown {
		return imageOutlook{o.images, o.images, fmt.Sprintf("%s is not the class's image for the node's instance type.", claim.Status.ImageID)}
	}
	action, why := Unknown, "Only EC2 knows which image the new "+imagesField+" select."
	if alias := o.after.Alias(); alias != nil {
		action, why = judgeAlias(o.before, alias, claim.Status.ImageID)
	} else if byID := s.judgeImageIDs(o, claim); byID != Unknown {
		action, why = byID, fmt.Sprintf("%s no longer lists the node's image, %s.", imagesField, claim.Status.ImageID)
	}
	return imageOutlook{lo.Ternary(action == Replace, other, own), lo.Ternary(action == Keep, own, other), why}
}

// judgeAlias takes a version that the alias names to exist.
func judgeAlias(before *awsv1.EC2NodeClass, alias *awsv1.Alias, imageID string) (Action, string) {
	written := strings.ToLower(alias.Family) + "@" + alias.Version
	unknown := fmt.Sprintf("Only AWS knows which image %s stands for.", written)
	image, current := lo.Find(before.Status.AMIs, func(image awsv1.AMI) bool { return image.ID == imageID })
	old := before.Alias()
	switch {
	case old == nil || !current:
		return Unknown, unknown
	case old.Family != alias.Family:
		return Replace, fmt.Sprintf("The node runs an image of %s, and the alias becomes %s.", old.Family, written)
	}
	version := old.Version
	if version == awsv1.AliasVersionLatest {
		version = lo.LastOrEmpty(imageVersion.FindStringSubmatch(image.Name))
	}
	switch {
	case version == "" || alias.Version == awsv1.AliasVersionLatest:
		return Unknown, unknown
	case strings.TrimPrefix(version, "v") == strings.TrimPrefix(alias.Version, "v"):
		return Keep, ""
	}
	return Replace, fmt.Sprintf("The node's image is %s, and the alias becomes %s.", version, written)
}

// judgeImageIDs goes by the rule that, for each architecture, Karpenter takes the newest image that any term selects.
func (s *scenario) judgeImageIDs(o *outlook, claim *karpv1.NodeClaim) Action {
	terms, own := o.after.Spec.AMISelectorTerms, claim.Status.ImageID
	listed := slices.ContainsFunc(terms, func(term awsv1.AMISelectorTerm) bool { return term.ID == own })
	if !listed {
		return lo.Ternary(lo.EveryBy(terms, func(term awsv1.AMISelectorTerm) bool {
			return strings.HasPrefix(term.ID, "ami-") && !strings.ContainsAny(term.ID, "*?")
		}), Replace, Unknown)
	}
	won := slices.ContainsFunc(o.before.Status.AMIs, func(image awsv1.AMI) bool { return image.ID == own })
	noRival := func(term awsv1.AMISelectorTerm) bool {
		return term.ID == own || (won && hasImageTerm(o.before, term)) || s.otherArchitecture(term.ID, claim)
	}
	return lo.Ternary(lo.EveryBy(terms, noRival), Keep, Unknown)
}

func (f *fleet) otherArchitecture(imageID string, claim *karpv1.NodeClaim) bool {
	architecture := claim.Labels[corev1.LabelArchStable]
	for _, class := range f.today.classes {
		for _, image := range class.Status.AMIs {
			if image.ID == imageID && architecture != "" {
				return !scheduling.NewNodeSelectorRequirements(image.Requirements...).Get(corev1.LabelArchStable).Has(architecture)
			}
		}
	}
	return false
}
