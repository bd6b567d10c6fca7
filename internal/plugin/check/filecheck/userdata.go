package filecheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
)

// isFieldName is true of what is surely a field's name, though perhaps of an older Karpenter or in another place.
func isFieldName(name string) bool {
	return admission.IsFieldName(name) || slices.Contains(kubeletSettings, "spec.kubelet."+name) ||
		lo.HasKey(retiredFields[nodePoolKind], name) || lo.HasKey(retiredFields[nodeClassKind], name)
}

// withoutUserData rewords a finding about a key that may be a stray line of user data, and returns its line.
// Only the checks of an object's shape can meet such a key: the others look at fields that Karpenter has.
func (o *object) withoutUserData(finding check.Finding) (check.Finding, int) {
	if finding.Code == check.Invalid && finding.Field == "spec.kubelet" {
		finding.Field = o.kubeletSettingIn(finding.Problem)
	}
	n, _ := o.root.Find(finding.Field)
	parent, whole := o.root.Printable(finding.Field, isFieldName)
	if whole {
		return finding, n.Line
	}
	switch finding.Code {
	case check.UnexpandedVariable:
		finding.Field = parent
	case check.UnknownField:
		finding.Field, finding.Fix = parent, "If it is user data, indent it. If not: "+finding.Fix
		finding.Problem = fmt.Sprintf("The key on this line is not a field of %s, so the API server refuses it or drops it. %s", o.kind, manifest.NotQuoted)
	case check.Invalid, check.Misplaced:
		finding.Field, finding.Fix = parent, "If it is user data, indent it. If not, correct it."
		finding.Problem = fmt.Sprintf("This entry of %s is invalid. %s", cmp.Or(parent, "the object"), manifest.NotQuoted)
	}
	return finding, n.Line
}

// kubeletSettingIn returns the path of a setting that upstream's message may quote and that may be user data, or else
// spec.kubelet. A NodeConfig has a key named kubelet too, and the CRD takes any key under it.
func (o *object) kubeletSettingIn(message string) string {
	kubelet, _ := o.root.Find("spec.kubelet")
	suspects := slices.Sorted(maps.Keys(lo.PickBy(kubelet.Fields, func(key string, n *manifest.Node) bool { return n.Private && !isFieldName(key) })))
	if len(suspects) == 0 {
		return "spec.kubelet"
	}
	return "spec.kubelet." + lo.FindOrElse(suspects, suspects[0], func(key string) bool { return strings.Contains(message, key) })
}
