package manifest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

const pool = "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata:\n  name: main\n"

// repository writes files into a new working directory. Content that starts with "-> " makes a symbolic link.
func repository(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range files {
		lo.Must0(os.MkdirAll(filepath.Dir(name), 0o700))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			lo.Must0(os.Symlink(target, name))
		} else {
			lo.Must0(os.WriteFile(name, []byte(content), 0o600))
		}
	}
}

func TestWhatBecomesOfAFileInADirectory(t *testing.T) {
	type counts struct{ objects, broken, unread, passedOver int }
	var (
		object     = counts{objects: 1}
		broken     = counts{broken: 1}
		unread     = counts{unread: 1}
		passedOver = counts{passedOver: 1}
	)
	for name, c := range map[string]struct {
		content string
		want    counts
	}{
		"a chart's service":           {"{{- if .Values.a }}\napiVersion: v1\nkind: Service\n{{- end }}", passedOver},
		"a chart's CRD":               {"kind: CustomResourceDefinition\n{{- with .a }}\nspec:\n  group: karpenter.sh\n  names:\n    kind: NodePool", passedOver},
		"a broken pod that selects":   {"kind: Pod\nspec:\n  nodeSelector:\n    karpenter.sh/nodepool: a\n   b: c", passedOver},
		"a pool in a broken map":      {"kind: ConfigMap\ndata:\n  a: |\n    apiVersion: karpenter.sh/v1\n b: c", passedOver},
		"another project's pool":      {"apiVersion: hypershift.openshift.io/v1beta1\nkind: NodePool\nspec: a: b", passedOver},
		"JSON with comments":          {"// karpenter.sh\n{\"a\": 1,, }", passedOver},
		"bytes":                       {"\x00\xff\x01", passedOver},
		"a long list":                 {"# karpenter.sh\n[" + strings.Repeat("1,", 500_000) + "]", passedOver},
		"an endless alias":            {"karpenter.sh: &a [*a]", passedOver},
		"a file too large to search":  {strings.Repeat("#", 9<<20), unread},
		"a pool beside a broken pod":  {pool + "---\nkind: Pod\na: b: c", object},
		"a pool with placeholders":    {pool + "spec:\n  {{- toYaml .Values.spec | nindent 2 }}", unread},
		"a pool under a condition":    {"{{- if .Values.a }}\n" + pool + "{{- end }}\n---\n{{ if .b }}\n" + pool, counts{unread: 2}},
		"a pool with inserted lines":  {pool + "  labels:\n    a: b\n    ${indent(4, labels)}\nspec: {}", unread},
		"a pool in Jinja":             {pool + "{% if a %}\nspec: {}\n{% endif %}", unread},
		"a pool in Terraform":         {pool + "%{ if a }\nspec: {}\n%{ endif }", unread},
		"a pool in ytt":               {pool + "spec: #@ data.values.spec", unread},
		"a broken pool":               {pool + " spec: {}", broken},
		"a broken pool, with a value": {pool + "  uid: {{ .Values.uid }}\n spec: {}", broken},
		"a broken class with scripts": {"kind: EC2NodeClass\nspec:\n  userData: |\n    $COMMAND\n role: a", broken},
		"a broken pool in JSON":       {`{"apiVersion": "karpenter.sh/v1", "kind": "NodePool"`, broken},
		"a broken pool in a list":     {"kind: List\nitems:\n- apiVersion: karpenter.sh/v1\n kind: NodePool", broken},
		"a broken piece of a pool":    {pool + "---\nspec: a: b", counts{objects: 1, broken: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			repository(t, map[string]string{"a.yaml": pool, "b.yaml": c.content})
			in := lo.Must(manifest.Load([]string{"."}, nil))
			NewWithT(t).Expect(counts{len(in.Objects) - 1, len(in.Broken), len(in.Unread), in.PassedOver}).To(Equal(c.want))
		})
	}
}

func TestAFileOverALimitIsRefusedIfItIsKarpentersOrNamed(t *testing.T) {
	list := "items: [" + strings.Repeat("1,", 500_000) + "]"
	repository(t, map[string]string{"ours/a.yaml": pool + list, "list.yaml": list})
	for _, argument := range []string{"ours", "list.yaml"} {
		NewWithT(t).Expect(manifest.Load([]string{argument}, nil)).Error().To(MatchError(manifest.ErrTooLarge))
	}
}

func TestLinksAreFollowedAndEachFileIsReadOnce(t *testing.T) {
	g := NewWithT(t)
	repository(t, map[string]string{
		"base/pool.yaml": pool, "unrelated/pool.yaml": pool, "prod/z/pool.yaml": pool,
		"prod/common": "-> ../base", "prod/again": "-> ../base", "prod/a.yaml": "-> z/pool.yaml", "prod/z/loop": "-> ..",
		"prod/up": "-> ..", "prod/gone.yaml": "-> absent.yaml", "prod/self.yaml": "-> self.yaml",
	})
	in := lo.Must(manifest.Load([]string{"prod", "./prod/z/"}, nil))
	g.Expect(in.Objects).To(HaveExactElements(HaveField("File", "prod/z/pool.yaml"), HaveField("File", "prod/again/pool.yaml")))
	g.Expect(in.Unread).To(HaveExactElements(HaveField("File", "prod/gone.yaml"), HaveField("File", "prod/self.yaml"), HaveField("File", "prod/up")))
}

func TestAKustomizePatchIsNotTakenForAnObject(t *testing.T) {
	repository(t, map[string]string{
		"prod/kustomization.yaml": "resources: [pool.yaml]\npatches: [{path: patches/a.yaml}, {patch: x}]\npatchesStrategicMerge: [b.yaml]",
		"prod/pool.yaml":          pool, "prod/patches/a.yaml": pool, "prod/b.yaml": pool,
	})
	NewWithT(t).Expect(manifest.Load([]string{"."}, nil)).To(And(
		HaveField("Objects", ConsistOf(HaveField("File", "prod/pool.yaml"))), HaveField("Unread", HaveLen(2)), HaveField("PassedOver", 1)))
}

func TestInputWithNoObjectSaysWhy(t *testing.T) {
	NewWithT(t).Expect(manifest.Load([]string{"-"}, strings.NewReader("Error: open values.yaml: no such file"))).Error().To(MatchError(
		HavePrefix("found no Kubernetes objects in <stdin>; <stdin> is not valid YAML or JSON: line 1:")))
}

func TestObjectsOfOtherKindsAreKeptIfAskedFor(t *testing.T) {
	const daemonSet = "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: agent, namespace: logs}\n"
	repository(t, map[string]string{
		"a.yaml": "kind: Service\n---\n" + daemonSet, "broken.yaml": daemonSet + " spec: {}", "patch.yaml": daemonSet,
		"kustomization.yaml": "patches: [{path: patch.yaml}]",
	})
	g := NewWithT(t)
	g.Expect(manifest.Load([]string{"."}, nil)).To(And(HaveField("Others", BeEmpty()), HaveField("OthersUnread", BeEmpty())))
	in := lo.Must(manifest.Load([]string{"."}, nil, "DaemonSet"))
	g.Expect(in.Others).To(ConsistOf(And(
		HaveField("File", "a.yaml"), HaveField("Line", 3), HaveField("APIVersion()", "apps/v1"), HaveField("Namespace()", "logs"))))
	g.Expect(in.OthersUnread).To(HaveExactElements(HaveField("File", "broken.yaml"), HaveField("File", "patch.yaml")))
}

func TestWhatKubectlAppliesFromADirectoryIsRead(t *testing.T) {
	const item = `{"metadata": {"name": "main"}}`
	const whole = `{"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "main"}}`
	const ours, theirs = "karpenter.sh/v1 NodePool main", "apps/v1 DaemonSet main"
	for name, c := range map[string]struct{ file, content, want string }{
		"a typed list":          {"a.json", `{"apiVersion": "karpenter.sh/v1", "kind": "NodePoolList", "items": [` + item + `]}`, ours},
		"one of DaemonSets":     {"a.json", `{"apiVersion": "apps/v1", "kind": "DaemonSetList", "items": [` + item + `]}`, theirs},
		"any kind with items":   {"a.json", `{"apiVersion": "v1", "kind": "ConfigMap", "items": [` + whole + `]}`, ours},
		"a pool with items":     {"a.json", `{"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "items": [` + item + `]}`, ours},
		"a hidden file":         {".a.yaml", pool, ours},
		"a hidden directory":    {".d/a.yaml", pool, ours},
		"escapes in JSON":       {"a.json", `{"apiVersion": "k\u0061rpenter.sh/v1", "kind": "N\u006fdePool", "metadata": {"name": "main"}}`, ours},
		"escapes in YAML":       {"a.yaml", `{apiVersion: apps/v1, kind: "D\x61emonSet", metadata: {name: main}}`, theirs},
		"an escaped line break": {"a.yaml", "{apiVersion: apps/v1, kind: \"Daemon\\\n  Set\", metadata: {name: main}}", theirs},
		"base64":                {"a.yaml", "apiVersion: apps/v1\nkind: !!binary RGFlbW9uU2V0\nmetadata: {name: main}", theirs},
		"but not Git's files":   {".git/a.yaml", pool, ""},
		"nor Terraform's cache": {".terraform/modules/a.yaml", pool, ""},
	} {
		t.Run(name, func(t *testing.T) {
			repository(t, map[string]string{"service.yaml": "kind: Service", c.file: c.content})
			in := lo.Must(manifest.Load([]string{"."}, nil, "DaemonSet"))
			got := lo.Map(append(in.Objects, in.Others...), func(o manifest.Object, _ int) string { return o.APIVersion() + " " + o.Kind() + " " + o.Name() })
			NewWithT(t).Expect(strings.Join(got, ", ")).To(Equal(c.want))
		})
	}
}
