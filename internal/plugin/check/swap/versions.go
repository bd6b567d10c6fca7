package swap

import (
	"cmp"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	kubeversion "k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// An objection is why the swap may not stay within one version of Karpenter.
type objection struct {
	verdict Verdict
	reason  string
}

// chooseLine returns the line whose image would be swapped in or out, unless anything in the cluster speaks against it.
// stamped is the line that the classes suggest.
func chooseLine(controller Controller, stamped line.Line, fleet snapshot.Fleet, subjects []nodetemplate.Subject) (line.Line, *objection) {
	l, served := line.Of(cmp.Or(controller.Karpenter, stamped.Name))
	switch {
	case !served && controller.Plumbline:
		return l, notSafe("It is built on Karpenter %s, and this plugin serves %s. Check with the plugin of the same release.", controller.Karpenter, line.Choices())
	case !served:
		return l, notSafe("Karpenter is %s, and Plumbline is built on %s. Move the official controller and its CRDs there first, or nodes may be replaced.", controller.Karpenter, line.Choices())
	}
	return l, cmp.Or(newerRelease(controller, l), otherHashVersion(l, fleet, subjects), newerChart(controller, l))
}

func newerRelease(controller Controller, l line.Line) *objection {
	switch {
	case newer(controller.Karpenter, l.Provider()) && controller.Plumbline:
		return notSafe("It is built on Karpenter %s, and this plugin on %s. Check with the plugin of the same release.", controller.Karpenter, l.Provider())
	case newer(controller.Karpenter, l.Provider()):
		return notSafe("Karpenter is %s, and Plumbline is built on %s, so the swap would be a downgrade. Use a release of Plumbline that is built on %[1]s or later.", controller.Karpenter, l.Provider())
	case controller.Wanted != nil && newer(controller.Karpenter, controller.Wanted.Karpenter):
		return notSafe("Karpenter %s is running, and its Deployment names an image of %s, which is a downgrade. Name an image of the running version.", controller.Karpenter, controller.Wanted.Karpenter)
	}
	return nil
}

// otherHashVersion goes by what the controller writes, which is surer than its image's tag: a digest overrides a tag.
func otherHashVersion(l line.Line, fleet snapshot.Fleet, subjects []nodetemplate.Subject) *objection {
	var downgrade, conflict *objection
	compare := func(kind string, object client.Object, annotation, expected string) {
		found := cmp.Or(object.GetAnnotations()[annotation], expected)
		facts := fmt.Sprintf("%s %s has the hash version %s, where Karpenter %s writes %s.", kind, object.GetName(), found, l, expected)
		switch order := kubeversion.CompareKubeAwareVersionStrings(found, expected); {
		case order > 0:
			downgrade = cmp.Or(downgrade, notSafe("%s A newer Karpenter wrote that, so the swap would be a downgrade. Make sure that the image's tag and digest are of one release.", facts))
		// A claim keeps its old version for a while after an upgrade.
		case order < 0 && kind != diagnose.KindClaim:
			conflict = cmp.Or(conflict, &objection{Unknown, facts + " An older Karpenter may be running. Make sure that the image's tag and digest are of one release."})
		}
	}
	for _, class := range fleet.Classes {
		compare(diagnose.KindClass, class, awsv1.AnnotationEC2NodeClassHashVersion, l.ClassHashVersion)
	}
	for _, subject := range subjects {
		compare(diagnose.KindClaim, subject.Claim, awsv1.AnnotationEC2NodeClassHashVersion, l.ClassHashVersion)
	}
	for _, pool := range fleet.Pools {
		// Another provider's controller stamps its own pools.
		if fleet.ClassOf(pool) != nil {
			compare(diagnose.KindPool, pool, karpv1.NodePoolHashVersionAnnotationKey, karpv1.NodePoolHashVersion)
		}
	}
	return cmp.Or(downgrade, conflict)
}

// newerChart doubts a tag beside a digest. The official chart pins its own release's digest, which stays when only the tag is set.
func newerChart(controller Controller, l line.Line) *objection {
	if controller.Plumbline || !strings.Contains(controller.Image, "@") || !newer(controller.ChartVersion, l.Provider()) {
		return nil
	}
	return &objection{Unknown, fmt.Sprintf("The image has a digest, and its chart is for %s. If the digest is the chart's, a swap to %s would be a downgrade.", controller.ChartVersion, l.Provider())}
}

func notSafe(format string, args ...any) *objection {
	return &objection{Unsafe, fmt.Sprintf(format, args...)}
}

// newer compares two releases by their numbers. It is false if either is not a version.
func newer(a, b string) bool {
	first, firstErr := utilversion.ParseGeneric(a)
	second, secondErr := utilversion.ParseGeneric(b)
	return firstErr == nil && secondErr == nil && first.GreaterThan(second)
}
