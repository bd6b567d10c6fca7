package nodetemplate_test

import (
	"encoding/json"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	archive "github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap/mime"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

const (
	ours   = "dedicated=a:NoSchedule,cni:NoSchedule,karpenter.sh/unregistered:NoExecute"
	script = "#!/bin/bash\necho '--register-with-taints=script:NoSchedule' é\n"
)

func nodeConfig(flags ...string) string {
	return "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  newField: 1\n  kubelet:\n    flags: " + string(lo.Must(json.Marshal(flags))) + "\n"
}

func multipart(parts ...string) string {
	var text strings.Builder
	text.WriteString("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n")
	for _, part := range parts {
		text.WriteString("--B\nContent-Type: " + lo.Ternary(part == script, "text/x-shellscript", "application/node.eks.aws; charset=utf-8") + "\n\n" + part + "\n")
	}
	return text.String() + "--B--\n"
}

func TestMergeUserData(t *testing.T) {
	const flag = "--register-with-taints=own=1:NoSchedule"
	const both = "own=1:NoSchedule," + ours
	for name, c := range map[string]struct{ userData, want string }{
		"equals sign":          {nodeConfig(flag), both},
		"two items":            {nodeConfig("--register-with-taints", "own=1:NoSchedule"), both},
		"space":                {nodeConfig("--register-with-taints own=1:NoSchedule"), both},
		"double quotes":        {nodeConfig(`--register-with-taints="own=1:NoSchedule,b:NoExecute"`), "own=1:NoSchedule,b:NoExecute," + ours},
		"single quotes":        {nodeConfig(`--register-with-taints='own=1:NoSchedule'`), both},
		"underscores":          {nodeConfig("--register_with_taints=own=1:NoSchedule"), both},
		"among other flags":    {nodeConfig("-v 2 --eviction-hard=memory.available<5% --fail-swap-on "+flag+" --max-pods 9", "-v=3"), both},
		"repeated":             {nodeConfig("--register-with-taints=lost:NoSchedule", flag), both},
		"empty":                {nodeConfig("--register-with-taints="), ours},
		"a removal":            {nodeConfig(flag + ",gone-"), both},
		"the pool's key":       {nodeConfig("--register-with-taints=dedicated=b:NoSchedule"), ours},
		"document marker":      {"---\n" + nodeConfig(flag), both},
		"archive":              {multipart(nodeConfig("--register-with-taints=lost:NoSchedule"), nodeConfig(flag), script, nodeConfig("-v=2")), both},
		"archive with CRLF":    {strings.ReplaceAll(multipart(nodeConfig(flag)), "\n", "\r\n"), both},
		"no user data":         {"", ""},
		"no flag":              {nodeConfig("--max-pods=9"), ""},
		"flag in a comment":    {nodeConfig() + "# " + flag, ""},
		"flag in a script":     {script, ""},
		"flag that has it all": {nodeConfig("--register-with-taints=" + both), ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			pool, class := Pool(apis.Report), Class(awsv1.AMIFamilyAL2023, c.userData)
			claim, _ := Launch(pool)
			merged, err := nodetemplate.MergeUserData(class, claim)
			g.Expect(err).NotTo(HaveOccurred())
			if c.want == "" {
				g.Expect(merged).To(BeEmpty())
				g.Expect(nodetemplate.SuppressedTaints(class, pool)).To(BeEmpty())
				return
			}
			parts := lo.Must(archive.NewArchive(merged))
			g.Expect(parts[len(parts)-1].Content).To(HaveSuffix("flags:\n    - --register-with-taints=" + c.want + "\n"))
			g.Expect(nodetemplate.SuppressedTaints(class, pool)).To(Equal(Taints("dedicated=a:NoSchedule", "cni:NoSchedule")))
			g.Expect(nodetemplate.SuppressedTaints(Class(awsv1.AMIFamilyAL2023, merged), pool)).To(BeEmpty())
			g.Expect(nodetemplate.MergeUserData(Class(awsv1.AMIFamilyCustom, c.userData), claim)).To(BeEmpty())
		})
	}
}

func TestMergeKeepsTheUsersParts(t *testing.T) {
	claim, _ := Launch(Pool(apis.Report))
	original := multipart(script, nodeConfig("--register-with-taints=own:NoSchedule"))
	merged := lo.Must(nodetemplate.MergeUserData(Class(awsv1.AMIFamilyAL2023, original), claim))
	NewWithT(t).Expect(lo.Must(archive.NewArchive(merged))[:2]).To(Equal(lo.Must(archive.NewArchive(original))))
}

func TestUnreadableUserDataIsNamedAndNotQuoted(t *testing.T) {
	claim, _ := Launch(Pool(apis.Report))
	for userData, want := range map[string]string{
		"MIME-Version: 1.0\nsecret":                                              "not a valid MIME archive",
		multipart(script, "spec: [secret"):                                       "part 2 of spec.userData",
		nodeConfig(`--register-with-taints="secret:NoSchedule`):                  "unclosed quote",
		nodeConfig("--secret=1", "--register-with-taints"):                       "no value",
		nodeConfig("--register-with-taints=a:NoSchedule,secret"):                 "taint 2 of --register-with-taints",
		nodeConfig("--register-with-taints=a=${secret}:NoSchedule"):              "taint 1 of --register-with-taints",
		nodeConfig("--register-with-taints=secret:NoExecute,secret=1:NoExecute"): "is repeated",
	} {
		merged, err := nodetemplate.MergeUserData(Class(awsv1.AMIFamilyAL2023, userData), claim)
		NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring(want), Not(ContainSubstring("secret")))))
		NewWithT(t).Expect(merged).To(BeEmpty())
	}
}
