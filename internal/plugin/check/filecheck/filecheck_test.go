package filecheck_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/plugin/check/filecheck"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const clean = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: main
spec:
  weight: 10
  limits: {cpu: 100}
  template:
    metadata:
      labels: {team: a}
    spec:
      expireAfter: 720h
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      taints: [{key: builds, effect: NoSchedule}]
      requirements:
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
        - {key: topology.k8s.aws/zone-id, operator: In, values: [use1-az1]}
        - {key: kubernetes.io/os, operator: In, values: [linux]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-0a}]
  securityGroupSelectorTerms: [{tags: {discovery: prod}}]
  kubelet: {maxPods: 110}
`

var catalog = instancetypes.Embedded()

type edit struct {
	// replace holds pairs of old and new text.
	replace []string
	// want holds a pattern for each finding, in order.
	want []string
}

func run(t *testing.T, edits map[string]edit) {
	t.Helper()
	for name, e := range edits {
		t.Run(name, func(t *testing.T) {
			input := lo.Must(manifest.Load([]string{"-"}, strings.NewReader(strings.NewReplacer(e.replace...).Replace(clean))))
			report := findings.NewReport(nil)
			filecheck.Run(instancetypes.WithDefaults(t.Context()), input, catalog, true, report)
			got := lo.Map(report.Findings, func(f findings.Finding, _ int) string {
				return fmt.Sprintf("%d %s %s", f.Line, f.Code, f.Message(2000))
			})
			NewWithT(t).Expect(got).To(HaveExactElements(lo.Map(e.want, func(pattern string, _ int) any { return MatchRegexp("^" + pattern) })...))
		})
	}
}

func with(pairs ...string) edit { return edit{replace: pairs} }

func (e edit) gives(patterns ...string) edit {
	e.want = patterns
	return e
}

func TestSchema(t *testing.T) {
	run(t, map[string]edit{
		"clean":            with(),
		"saved status":     with("  kubelet: {maxPods: 110}", "status: {subnets: [{id: subnet-0z, zone: z}], gone: 1}"),
		"null and missing": with("weight: 10", "weight:", "  name: main", "  name: main\n  namespace: karpenter\n  creationTimestamp: null"),
		"enum":             with("NoSchedule", "NoSchedul").gives(`14 Invalid .*effect is "NoSchedul": supported values`),
		"unquoted number":  with(`["2"]`, `[2]`).gives(`16 Invalid .*values\[0\] is 2.*Put the value in quotes`),
		"unquoted boolean": with("team: a", "team: yes").gives(`10 Invalid .*is true.*Put the value in quotes`),
		"required":         with("      requirements:", "      require:").gives(`11 Invalid spec.template.spec.requirements is required`, `15 UnknownField`),
		"range":            with("weight: 10", "weight: 101").gives(`6 Invalid spec.weight is 101`),
		"quantity":         with("cpu: 100", "cpu: lots").gives(`7 Invalid spec.limits.cpu is "lots"`),
		"int or string":    with("cpu: 100", "cpu: [1]").gives(`7 Invalid spec.limits.cpu`),
		"rule":             with("role: nodes", "role: nodes\n  instanceProfile: nodes").gives(`24 Invalid .*exactly one of`),
		"restricted key":   with("instance-generation", "instance-generaton").gives(`16 Invalid .*restricted.*Write karpenter.k8s.aws/instance-generation`),
		"alias":            with("al2023@latest", "ubuntu").gives(`26 Invalid .*"ubuntu"`),
		"name":             with("name: main", "name: Main_Pool").gives(`4 Invalid metadata.name is "Main_Pool"`),
		"misspelt field":   with("expireAfter", "expiresAfter").gives(`12 UnknownField .*Write expireAfter\.`),
		"wrong level":      with("weight: 10", "expireAfter: 1h").gives(`6 UnknownField .*Move it to spec.template.spec.expireAfter\.`),
		"unknown parent":   with("weight: 10", "metadata: {labels: {a: b}}").gives(`6 Misplaced spec.metadata.labels`),
		"kubelet":          with("maxPods", "maxPod").gives(`29 ` + lo.Ternary(line.Built == line.Newest, "Invalid", "UnknownField") + ` .*maxPod`),
		"duplicate key":    with("expireAfter: 720h", "taints: []").gives(`14 Invalid .*given twice.*line 12`),
		"several at once":  with(`["2"]`, `[2]`, "use1-az1", "us-east-1a").gives(`16 Invalid`, `17 ZoneValue`),
		"spec is text":     with("spec:\n  role", "spec: x\nother:\n  role").gives(`24 Invalid spec is "x"`, `25 UnknownField`),
		"pool and class":   with("[linux]", "[windows]").gives(`18 NoInstanceType .*EC2NodeClass default`),
		"class elsewhere":  with("[linux]", "[windows]", "name: default}", "name: other}").gives(`13 NodeClassRef .*checked against no class`),
	})
}

func TestKinds(t *testing.T) {
	run(t, map[string]edit{
		"v1alpha": with("karpenter.sh/v1\nkind: NodePool", "karpenter.sh/v1alpha5\nkind: Provisioner", "aws/v1\nkind: EC2NodeClass", "aws/v1alpha1\nkind: AWSNodeTemplate").
			gives(`2 RetiredAPI .*kind NodePool, apiVersion karpenter.sh/v1`, `21 RetiredAPI .*kind EC2NodeClass, apiVersion karpenter.k8s.aws/v1`),
		"v1beta1":        with("karpenter.sh/v1", "karpenter.sh/v1beta1").gives(`1 RetiredAPI`),
		"wrong group":    with("karpenter.k8s.aws/v1", "karpenter.sh/v1").gives(`20 Invalid .*Write karpenter.k8s.aws/v1`),
		"wrong case":     with("kind: NodePool", "kind: Nodepool").gives(`2 Invalid kind is "Nodepool"`),
		"no kind":        with("kind: NodePool\n", "").gives(`1 Invalid kind is ""`),
		"someone else's": with("karpenter.sh/v1", "hypershift.openshift.io/v1beta1", "nodeClassRef", "platform"),
		"a template":     with("name: main", "name: {{ .Values.name }}").gives(`4 UnexpandedVariable`),
	})
}

func TestAVariableSkipsOnlyItsOwnField(t *testing.T) {
	edits := map[string]edit{
		"beside a mistake in its list": with(`"2"`, "${GENERATION}", "use1-az1", "us-east-1a").gives(`16 UnexpandedVariable .*values\[0\] \(\$\{GENERATION\}\)`, `17 ZoneValue`),
		"beside a misspelt key":        with("k8s.aws/zone-id", "kubernetes.io/zone-id", "use1-az1", "${ZONE}").gives(`17 UnexpandedVariable`, `17 MisspelledKey`),
		"beside a broken rule":         with("role: nodes", "role: ${ROLE}", "alias: al2023@latest", "id: ami-0a").gives(`24 Invalid .*must specify amiFamily`),
		"beside a malformed ID":        with("{id: subnet-0a}", `{id: ${SUBNET}}, {id: "subnet-0b "}`).gives(`27 UnexpandedVariable`, `27 MalformedID .*\[1\]`),
		"in an alias's version":        with("latest", "${VERSION}", "[linux]", "[windows]").gives(`18 NoInstanceType`, `26 UnexpandedVariable`),
		"where no check looks":         with("role: nodes", "role: ${ROLE}\n  tags: {team: $TEAM}", "discovery", "${KEY}", "prod", "${CLUSTER}"),
		"for Helm":                     with("720h", "'{{ .Values.age }}'").gives(`12 UnexpandedVariable .*helm template`),
		"for envsubst":                 with("720h", "${AGE}").gives(`12 UnexpandedVariable .*envsubst`),
		"for a reader":                 with("720h", "<AGE>").gives(`12 UnexpandedVariable .*fill them in first, and pass`),
		"in a script":                  with("role: nodes", "role: nodes\n  userData: echo ${HOME}"),
		"for the family":               with("role: nodes", "role: nodes\n  amiFamily: ${FAMILY}", "[linux]", "[windows]").gives(`26 UnexpandedVariable`),
	}
	for _, value := range []string{
		"main", "10", "100", "team", "{team: a}", "720h", "builds", "NoSchedule", "Gt", "use1-az1", "[linux]", "kubernetes.io/os", "default",
		"al2023@latest", "al2023", "subnet-0a", "[{id: subnet-0a}]", "{id: subnet-0a}", "110", "{maxPods: 110}",
		"{key: kubernetes.io/os, operator: In, values: [linux]}", "[{key: builds, effect: NoSchedule}]",
	} {
		e := with(value, "${X}").gives(`\d+ UnexpandedVariable`)
		if value == "10" || value == "default" { // in both objects
			e = e.gives(`\d+ UnexpandedVariable`, `\d+ UnexpandedVariable`)
		}
		edits["for "+value] = e
	}
	run(t, edits)
}
