package manifest

// Terraform can put an object together from pieces that are in several places. Such an object is noted, and not read.

import (
	"regexp"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// namesOurs leaves out prose, and the tags of an IAM policy, such as karpenter.sh/nodepool.
var namesOurs = regexp.MustCompile(namesOurVersion.String() + `|(^|\bkind\W{1,6})(NodePool|EC2NodeClass|AWSNodeTemplate)\W*$`)

func (x *extractor) skipPiece(line int) {
	x.skip(line, "It may be part of a Karpenter object that Terraform puts together from several places.", Terraform.Fix())
}

// noteBody reports whether a map is an object whose apiVersion or kind is given elsewhere, and may be Karpenter's.
func (w *hclWalker) noteBody(root *Node) bool {
	spec, merged := root.Field("spec"), root.Field(mergedKey) != nil
	open := func(key string) bool {
		return root.Field(key) == nil && merged || HasPlaceholder(root.Field(key).Text())
	}
	if spec == nil || !open("apiVersion") && !open("kind") {
		return false
	}
	if !isKarpenters(root) && !isSettings(spec) && !isSettings(spec.Field("template", "spec")) &&
		(!w.namesVersion || !open("apiVersion") || !open("kind")) {
		return false
	}
	w.x.skipPiece(root.Line)
	w.sawBody = true
	return true
}

// noteMention is the last resort, so that a file which names Karpenter's API or kinds is never passed over in silence.
func (x *extractor) noteMention(content string) {
	if x.err != nil || len(x.unread)+len(x.broken) > 0 {
		return
	}
	tokens, _ := hclsyntax.LexConfig([]byte(content), "", hcl.InitialPos) // it has been parsed already
	for _, token := range tokens {
		if (token.Type == hclsyntax.TokenQuotedLit || token.Type == hclsyntax.TokenStringLit) && namesOurs.Match(token.Bytes) {
			x.skipPiece(token.Range.Start.Line)
			return
		}
	}
}
