package filecheck

import (
	"fmt"
	"strings"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const (
	nodePoolKind  = "NodePool"
	nodeClassKind = "EC2NodeClass"
)

var replacements = map[string]string{"Provisioner": nodePoolKind, "AWSNodeTemplate": nodeClassKind, "Machine": "NodeClaim"}

// identify returns the object's schema, or else the reason why it has none.
func identify(karpenter line.Line, root *manifest.Node) (*admission.Schema, *check.Finding) {
	apiVersion, kind := root.Field("apiVersion"), root.Field("kind").Text()
	if replacement, retired := replacements[kind]; retired {
		return nil, &check.Finding{
			Severity: check.Error, Code: check.RetiredAPI, Field: "kind",
			Problem: fmt.Sprintf("Karpenter v1 has no kind %s.", kind),
			Fix:     fmt.Sprintf("Rewrite it as kind %s, apiVersion %s.", replacement, admission.SchemaOf(karpenter, replacement).APIVersion),
		}
	}
	if manifest.HasPlaceholder(kind) {
		return nil, &check.Finding{
			Severity: check.Note, Code: check.NotChecked, Field: "kind",
			Problem: "This was not checked. Its kind is a placeholder.", Fix: "Fill it in first, and pass the result with -f -.",
		}
	}
	s := admission.SchemaOf(karpenter, kind)
	if s == nil {
		return nil, &check.Finding{
			Severity: check.Error, Code: check.Invalid, Field: "kind",
			Problem: fmt.Sprintf("kind is %s, which Karpenter does not have.", text.Quote(kind)),
			Fix:     "Write one of " + strings.Join(admission.Kinds(karpenter), ", ") + ".",
		}
	}
	if apiVersion.Text() == s.APIVersion || apiVersion != nil && len(apiVersion.Variables) > 0 {
		return s, nil
	}
	finding := &check.Finding{
		Severity: check.Error, Code: check.Invalid, Field: "apiVersion",
		Problem: fmt.Sprintf("apiVersion is %s, in which Karpenter does not serve %s.", text.Quote(apiVersion.Text()), kind),
		Fix:     fmt.Sprintf("Write %s.", s.APIVersion),
	}
	if strings.HasSuffix(apiVersion.Text(), "/v1beta1") {
		finding.Code, finding.Fix = check.RetiredAPI, fmt.Sprintf("Migrate it to %s, in which some fields have moved.", s.APIVersion)
	}
	return nil, finding
}
