package check_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// Each holds the word that no finding may repeat.
const (
	script     = "#!/bin/bash\necho secret\n"
	nodeConfig = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nmetadata: {name: secret}\n"
	settings   = "[settings.host-containers.secret]\nenabled = true\n"
	cloud      = "#cloud-config\npackages: [secret]\n"
	bootstrap  = "/etc/eks/bootstrap.sh secret"
	scriptType = "text/x-shellscript"
	configType = "application/node.eks.aws"
)

func classOf(family, userData string) *awsv1.EC2NodeClass {
	return &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMIFamily: &family, UserData: &userData}}
}

// archive takes pairs of a part's type and content.
func archive(parts ...string) string {
	text := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n"
	for i := 0; i < len(parts); i += 2 {
		text += fmt.Sprintf("--B\nContent-Type: %s\n\n%s\n", parts[i], parts[i+1])
	}
	return text + "--B--\n"
}

func runUserData(t *testing.T, family string, cases map[string]types.GomegaMatcher) {
	t.Helper()
	for data, want := range cases {
		findings := check.NodeClass(classOf(family, data), nil, nil)
		NewWithT(t).Expect(findings).To(want, "%s:\n%.500s", family, data)
		NewWithT(t).Expect(fmt.Sprint(findings)).NotTo(ContainSubstring("secret"))
	}
}

func TestUserDataOfAL2(t *testing.T) {
	early := func(line int) types.GomegaMatcher { return oneNote(check.Bootstrap, fmt.Sprintf("Line %d ", line)) }
	runUserData(t, "AL2", map[string]types.GomegaMatcher{
		script: BeEmpty(),
		archive(scriptType, script, "text/cloud-config", cloud):          BeEmpty(),
		script + "# " + bootstrap:                                        BeEmpty(),
		script + "sed -i 's/a/b/' \\\n  " + bootstrap:                    BeEmpty(),
		script + "echo 'before " + bootstrap + "'":                       BeEmpty(),
		script + "cat <<-'EOF' > /later\n" + bootstrap + "\nEOF":         BeEmpty(),
		script + "cat <<EOF\nEOF\nA=b sudo -E bash " + bootstrap:         early(5),
		script + "true && " + bootstrap:                                  early(3),
		strings.ReplaceAll(archive(scriptType, bootstrap), "\n", "\r\n"): early(7),

		nodeConfig:                      oneError(check.UserDataFormat, "AL2023's format"),
		archive(configType, nodeConfig): oneError(check.UserDataFormat, "Part 1", "only AL2023"),
		settings:                        oneError(check.UserDataFormat, "Bottlerocket's format"),
		cloud:                           oneError(check.UserDataFormat, "text/cloud-config"),
	})
}

func TestUserDataOfAL2023(t *testing.T) {
	whole := archive(scriptType, script, configType, nodeConfig)
	runUserData(t, "AL2023", map[string]types.GomegaMatcher{
		script: BeEmpty(), nodeConfig: BeEmpty(), "---\n" + nodeConfig: BeEmpty(), whole: BeEmpty(), "echo hello": BeEmpty(),
		script + "cat <<EOF > /config\n" + nodeConfig + "EOF":                      BeEmpty(),
		script + "[ -x /etc/eks/bootstrap.sh ] && " + bootstrap:                    BeEmpty(),
		archive(configType, base64.StdEncoding.EncodeToString([]byte(nodeConfig))): BeEmpty(),

		script + bootstrap:                        oneError(check.Bootstrap, "Line 3", "nodeadm"),
		script + "nodeadm init -c file:///secret": oneNote(check.Bootstrap, "without the pool's labels"),

		cloud:                                             oneError(check.UserDataFormat, "never join"),
		"#!/bin/bash\necho state: secret":                 oneError(check.UserDataFormat, "valid YAML"),
		archive(scriptType, nodeConfig):                   oneError(check.UserDataFormat, "another Content-Type"),
		"# secret\n" + whole:                              oneError(check.UserDataFormat, "before its MIME header"),
		strings.TrimSuffix(whole, "--B--\n"):              oneError(check.UserDataFormat, "can launch no node"),
		strings.Replace(whole, `"B"`, "C", 1):             oneError(check.UserDataFormat, "finds no part"),
		base64.StdEncoding.EncodeToString([]byte(script)): oneError(check.UserDataFormat, "base64"),
		script + strings.Repeat("#", 16<<10):              oneError(check.UserDataFormat, "at most 16384"),

		nodeConfig + " spec: {}":                                                        oneError(check.UserDataSyntax, "not valid YAML"),
		"spec: {kubelet: {flags: [secret]}}":                                            oneError(check.UserDataSyntax, "lacks that kind"),
		nodeConfig + "spec: {kubelet: {config: {maxPods: 9}}}":                          oneNote(check.SettingDiscarded, "spec.kubelet.maxPods"),
		nodeConfig + "spec: {kubelet: {config: {registerWithTaints: [{key: secret}]}}}": oneError(check.TaintsDiscarded),
	})
}

func TestUserDataOfBottlerocketAndWindows(t *testing.T) {
	runUserData(t, "Bottlerocket", map[string]types.GomegaMatcher{
		settings + "[settings.kubernetes]\nkube-api-qps = 30\n[settings.kubernetes.node-labels]\na = 'b'": BeEmpty(),

		script:                                  oneError(check.UserDataFormat, "a shell script", "bootstrap container"),
		archive(configType, nodeConfig):         oneError(check.UserDataFormat, "a MIME archive"),
		settings + "a = secret":                 oneError(check.UserDataSyntax, "Line 3"),
		"[settings.kubernetes]\nmax-pods = 110": oneNote(check.SettingDiscarded, "spec.kubelet.maxPods"),
		"[settings.kubernetes]\nsecret = 1":     oneNote(check.SettingDiscarded, "Line 2"),
		"[kubernetes]\nsecret = 1":              oneNote(check.SettingDiscarded, "Line 1"),
	})
	runUserData(t, "Windows2022", map[string]types.GomegaMatcher{
		"New-Item secret":                     BeEmpty(),
		script:                                oneError(check.UserDataFormat, "PowerShell"),
		"<powershell>\nsecret\n</powershell>": oneNote(check.UserDataFormat, "Remove the tags."),
		"& $EKSBootstrapScriptFile secret":    oneNote(check.Bootstrap),
	})
}

func TestUserDataWhoseLinesYAMLHasFolded(t *testing.T) {
	for family, data := range map[string]string{"AL2": script, "AL2023": nodeConfig, "Bottlerocket": settings, "Custom": archive(scriptType, script)} {
		runUserData(t, family, map[string]types.GomegaMatcher{strings.ReplaceAll(data, "\n", " "): oneError(check.UserDataFormat, "Write userData: |")})
	}
	runUserData(t, "AL2", map[string]types.GomegaMatcher{"#!/bin/bash -o pipefail\necho a b": BeEmpty()})
}

func TestStandIns(t *testing.T) {
	const (
		labels = "--node-labels=a=b,plumbline/labels=pending,id=PLUMBLINE-ZONE-ID"
		taints = "--register-with-taints=karpenter.sh/unregistered=plumbline-taints:NoExecute"
		both   = script + bootstrap + " --kubelet-extra-args '" + labels + " " + taints + "'"
	)
	with := func(old, replacement string) string { return strings.Replace(both, old, replacement, 1) }
	nearly := func(standIn string) types.GomegaMatcher { return oneError(check.StandIn, "Line 3", "Write "+standIn) }
	runUserData(t, "Custom", map[string]types.GomegaMatcher{
		both: BeEmpty(),
		both + "\n# plumbline taints\n/opt/plumbline/labels.sh plumbline-prod":            BeEmpty(),
		nodeConfig + "spec: {kubelet: {flags: [\"" + labels + "\", \"" + taints + "\"]}}": BeEmpty(),

		with("plumbline-taints", "plumbline-taint"):    nearly("karpenter.sh/unregistered=plumbline-taints:NoExecute"),
		with("plumbline-taints", "plumbine_taints"):    nearly("karpenter.sh/"),
		with("plumbline-taints", "plumbline"):          nearly("karpenter.sh/"),
		with("NoExecute", "NoSchedule"):                nearly("karpenter.sh/"),
		with(":NoExecute", ""):                         nearly("karpenter.sh/"),
		with("labels=pending", "labels=true"):          nearly("plumbline/labels=pending"),
		with("plumbline/", "plumbline.io/"):            nearly("plumbline/labels=pending"),
		with("PLUMBLINE-ZONE-ID", "PLUMBLINE_ZONE_ID"): nearly("PLUMBLINE-ZONE-ID"),

		with(taints, taints+",plumbline/labels=pending"):   oneError(check.StandIn, "wrong flag"),
		with("=plumbline-taints:NoExecute", ":NoSchedule"): oneError(check.UnregisteredTaintEffect),
	})
	runUserData(t, "AL2023", map[string]types.GomegaMatcher{
		script + "kubelet " + taints: oneError(check.StandIn, "only in the Custom family"),
		script + "# " + labels:       BeEmpty(),
	})
}

func TestImagesAgainstTheFamily(t *testing.T) {
	const eks = "/aws/service/eks/optimized-ami/1.31/"
	wrong := func(family string) types.GomegaMatcher { return oneError(check.ImageFamily, "an image of "+family+",") }
	for _, c := range []struct {
		family string
		term   awsv1.AMISelectorTerm
		want   types.GomegaMatcher
	}{
		{"AL2", awsv1.AMISelectorTerm{Name: "amazon-eks-node-1.31-*"}, BeEmpty()},
		{"AL2", awsv1.AMISelectorTerm{Name: "ubuntu-eks/k8s_1.31/*"}, BeEmpty()},
		{"AL2023", awsv1.AMISelectorTerm{Name: "amazon-eks-node-1.31-al2023-hardened"}, BeEmpty()},
		{"AL2023", awsv1.AMISelectorTerm{SSMParameter: eks + "amazon-linux-2023/arm64/standard/recommended/image_id"}, BeEmpty()},
		{"Bottlerocket", awsv1.AMISelectorTerm{Alias: "bottlerocket@1.32.0"}, BeEmpty()},
		{"AL2023", awsv1.AMISelectorTerm{Name: "*amazon-eks-gpu-node-1.31-*"}, wrong("AL2")},
		{"AL2023", awsv1.AMISelectorTerm{SSMParameter: eks + "amazon-linux-2-arm64/recommended/image_id"}, wrong("AL2")},
		{"AL2", awsv1.AMISelectorTerm{Name: "amazon-eks-node-al2023-*"}, wrong("AL2023")},
		{"AL2023", awsv1.AMISelectorTerm{Name: "bottlerocket-aws-k8s-1.31-*"}, wrong("Bottlerocket")},
		{"Windows2022", awsv1.AMISelectorTerm{Name: "Windows_Server-2019-English-Core-EKS*"}, wrong("Windows2019")},
		{"AL2023", awsv1.AMISelectorTerm{Name: "amazon-eks-node-1.31-*", Owner: "self"}, oneNote(check.ImageFamily)},
		{"AL2023", awsv1.AMISelectorTerm{Name: "amazon-eks-node-*"}, oneNote(check.ImageFamily, "AL2 and AL2023")},
		{"AL2023", awsv1.AMISelectorTerm{Alias: "al2023@20250123"}, oneError(check.TermMatchesNothing, "v20250123")},
	} {
		class := classOf(c.family, "")
		class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{c.term}
		NewWithT(t).Expect(check.NodeClass(class, nil, nil)).To(c.want, "%+v", c.term)
	}
}

func TestAnImageIsKnownByItsNameInTheStatus(t *testing.T) {
	class := readyClass()
	class.Spec.AMIFamily, class.Spec.AMISelectorTerms = new("AL2023"), []awsv1.AMISelectorTerm{{ID: "ami-0a"}}
	class.Status.AMIs[0].Name = "amazon-eks-node-1.31-v20250123"
	NewWithT(t).Expect(check.NodeClass(class, nil, nil)).To(oneError(check.ImageFamily))
}

func TestCustomUserDataAgainstItsImage(t *testing.T) {
	const taint = "\necho karpenter.sh/unregistered"
	for _, c := range []struct {
		alias, data string
		want        types.GomegaMatcher
	}{
		{"al2", script + bootstrap, oneNote(check.RetiredImage)},
		{"al2023", script + bootstrap, oneNote(check.Bootstrap, "fails on the class's AL2023 image")},
		{"bottlerocket", script, oneNote(check.UserDataFormat, "image is of Bottlerocket")},
	} {
		class := classOf("Custom", c.data+taint)
		class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: c.alias + "@latest"}}
		NewWithT(t).Expect(check.NodeClass(class, nil, nil)).To(c.want, c.alias)
	}
}
