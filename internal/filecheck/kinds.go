package filecheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plumbline/plumbline/internal/manifest"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/pkg/check"
)

const (
	nodePoolKind  = "NodePool"
	nodeClassKind = "EC2NodeClass"
)

var replacements = map[string]string{"Provisioner": nodePoolKind, "AWSNodeTemplate": nodeClassKind, "Machine": "NodeClaim"}

// isKarpenters tells Karpenter's objects from the rest of a chart's, where other projects also have a NodePool.
func isKarpenters(root *manifest.Node) bool {
	apiVersion, kind := root.Field("apiVersion").Text(), root.Field("kind").Text()
	group, _, grouped := strings.Cut(apiVersion, "/")
	switch {
	case group == "karpenter.sh", group == "karpenter.k8s.aws", kind == nodeClassKind, kind == "AWSNodeTemplate":
		return true
	case kind == nodePoolKind:
		return !grouped || strings.HasPrefix(group, "karpenter") || root.Field("spec", "template", "spec", "nodeClassRef") != nil
	}
	return false
}

// identify returns the object's schema, or else the reason why it has none.
func identify(root *manifest.Node) (*schema, *check.Finding) {
	apiVersion, kind := root.Field("apiVersion"), root.Field("kind").Text()
	if replacement, retired := replacements[kind]; retired {
		return nil, &check.Finding{
			Severity: check.Error, Code: RetiredAPI, Field: "kind",
			Problem: fmt.Sprintf("Karpenter v1 has no kind %s.", kind),
			Fix:     fmt.Sprintf("Rewrite it as kind %s, apiVersion %s.", replacement, schemas[replacement]().apiVersion),
		}
	}
	if schemas[kind] == nil {
		return nil, &check.Finding{
			Severity: check.Error, Code: check.Invalid, Field: "kind",
			Problem: fmt.Sprintf("kind is %s, which Karpenter does not have.", text.Quote(kind)),
			Fix:     "Write one of " + strings.Join(slices.Sorted(maps.Keys(schemas)), ", ") + ".",
		}
	}
	s := schemas[kind]()
	if apiVersion.Text() == s.apiVersion || apiVersion != nil && len(apiVersion.Variables) > 0 {
		return s, nil
	}
	finding := &check.Finding{
		Severity: check.Error, Code: check.Invalid, Field: "apiVersion",
		Problem: fmt.Sprintf("apiVersion is %s, in which Karpenter does not serve %s.", text.Quote(apiVersion.Text()), kind),
		Fix:     fmt.Sprintf("Write %s.", s.apiVersion),
	}
	if strings.HasSuffix(apiVersion.Text(), "/v1beta1") {
		finding.Code, finding.Fix = RetiredAPI, fmt.Sprintf("Migrate it to %s, in which some fields have moved.", s.apiVersion)
	}
	return nil, finding
}
