package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/snapshotfile"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

const webManifest = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: "web:1", env: [{name: TOKEN, value: SECRET}], resources: {requests: {cpu: 1}}}]
`

// shopCluster has two m5.large in one zone, each with a pod of webManifest, and a limit that allows no third node.
func shopCluster(more ...client.Object) client.Reader {
	f := fleettest.New(fleettest.Catalog())
	pool := f.Pool("main")
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements,
		fleettest.In(corev1.LabelInstanceTypeStable, "m5.large"), fleettest.In(corev1.LabelTopologyZone, fleettest.Zones[0]))
	lo.Must0(yaml.Unmarshal([]byte("{cpu: 4}"), &pool.Spec.Limits))
	f.Class.Status.AMIs[0].Requirements = nil
	web := &appsv1.Deployment{}
	lo.Must0(yaml.Unmarshal([]byte(webManifest), web))
	web.Namespace, web.Annotations = "shop", map[string]string{corev1.LastAppliedConfigAnnotation: string(lo.Must(yaml.YAMLToJSON([]byte(webManifest))))}
	web.Spec.Template.Annotations, web.Spec.Template.Spec.DNSPolicy = map[string]string{"kubectl.kubernetes.io/restartedAt": "today"}, corev1.DNSClusterFirst
	for i := range 2 {
		pod := f.Pod(f.Node(pool, fmt.Sprint("node-", i), "m5.large", fleettest.Zones[0]), fmt.Sprint("web-abc-", i))
		pod.Labels, pod.Spec.Containers = map[string]string{"app": "web", "pod-template-hash": "abc"}, web.Spec.Template.Spec.Containers
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-abc", Controller: new(true)}}
	}
	f.Budget("web", "web", 1)
	f.Objects = append(append(f.Objects, web), more...)
	return f.Reader()
}

// inWords has a line for each object, field, refusal and note of a plan, and one with its count of stranded pods.
func inWords(got result) []string {
	var p plan.Plan
	lo.Must0(json.Unmarshal([]byte(got.Stdout), &p), got.Stderr)
	words := append(p.Notes, fmt.Sprint(len(p.StrandedPods), " stranded"))
	for _, object := range p.Objects {
		words = append(words, fmt.Sprint(object.Operation, " ", object.Object))
		words = append(words, lo.Map(object.Fields, func(field plan.FieldChange, _ int) string { return field.Message })...)
	}
	return append(words, lo.Map(p.Refused, func(r plan.Refusal, _ int) string { return fmt.Sprint(r.Object, ":", r.Line, " ", r.Message) })...)
}

// execute also checks that a snapshot gives the same answer.
func TestPlanTakesWorkloadsBudgetsOverlaysAndDrills(t *testing.T) {
	edited := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(webManifest) }
	const fuse = `{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {name: fuse}, spec: {requirements: [], capacity: {example.com/fuse: 1}}}`
	for _, c := range []struct {
		args, stdin string
		want        []any
	}{
		{"-f -", edited("web:1", "web:2"), []any{"Update Deployment shop/web", "spec.template.spec.containers[app].image differs"}},
		{"-f -", edited("SECRET", "SECRET2"), []any{HavePrefix("spec.template differs in a field that is not shown")}},
		{"-f -", edited("cpu: 1", "cpu: 40"), []any{"spec.template.spec.containers[app].resources.requests.cpu, 1 -> 40", "2 stranded"}},
		{"-f -", edited("replicas: 2", "replicas: 3"), []any{"spec.replicas, 2 -> 3", "1 stranded"}},
		{"-f -", edited("  replicas: 2\n", ""), []any{"spec.replicas, 2 -> 1", "0 stranded"}},
		{"-f -", edited("app: web", "app: www"), []any{HavePrefix("Deployment shop/web:6 spec.selector cannot be changed")}},
		{"-f -", edited("replicas: 2", "replicas: SECRET"), []any{"Deployment shop/web:1 A field has a value of the wrong type or form."}},
		{"-f -", edited("    spec:\n", "    spec:\n      priorityClassName: gold\n"), []any{HaveSuffix(`there is no PriorityClass "gold".`)}},
		{"-f -", `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web},
  spec: {scaleTargetRef: {kind: Deployment, name: web}, minReplicas: 5, maxReplicas: 9}}`, []any{"spec.replicas, 2 -> 5", "3 stranded"}},
		{"-f -", `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 0}}`,
			[]any{"Update PodDisruptionBudget shop/web", "spec.maxUnavailable is added"}},
		{"-f -", fuse, []any{"Create NodeOverlay fuse", ContainSubstring("taken to be on")}},
		{"-f -", strings.Replace(fuse, "example.com/fuse", "cpu", 1), []any{HavePrefix("NodeOverlay fuse:1 spec.capacity")}},
		{"--delete deploy/web --delete pdb/shop/web", "", []any{"Delete Deployment shop/web", "Delete PodDisruptionBudget shop/web"}},
		{"--lose-zone use1-az1", "", []any{"2 stranded"}},
		{"--lose-zone us-east-1b", "", []any{"0 stranded"}},
		{"--scale 1.6x", "", []any{"2 stranded"}},
		{"--scale 2x -f -", edited("replicas: 2", "replicas: 3"), []any{"spec.replicas, 2 -> 3", "4 stranded"}},
	} {
		got := execute(t, shopCluster(), c.stdin, strings.Fields("plan -n shop -o json "+c.args)...)
		NewWithT(t).Expect(inWords(got)).To(ContainElements(c.want...), c.args+c.stdin)
		NewWithT(t).Expect(got.Stdout + got.Stderr).NotTo(ContainSubstring("SECRET"))
	}
}

func TestAWorkloadThatStaysAsItIsIsNoChange(t *testing.T) {
	hpa := &autoscalingv2.HorizontalPodAutoscaler{Namespace: "shop", Name: "web"}
	hpa.Spec.ScaleTargetRef, hpa.Spec.MaxReplicas = autoscalingv2.CrossVersionObjectReference{Kind: "Deployment", Name: "web"}, 9
	for _, manifest := range []string{webManifest, strings.Replace(webManifest, "  replicas: 2\n", "", 1)} {
		got := execute(t, shopCluster(hpa), manifest, "plan", "-n", "shop", "-o", "json", "-f", "-")
		NewWithT(t).Expect(got).To(And(HaveField("Code", exitClean), HaveField("Stdout", And(ContainSubstring(`"objects": []`), ContainSubstring(`"notInInput": []`)))))
	}
}

func TestPlanRefusesABadDeletionOrDrill(t *testing.T) {
	for args, want := range map[string]string{
		"--delete deploy/web":       `no Deployment "web" in namespace "default"`,
		"--delete nodeoverlay/a":    `no NodeOverlay "a"`,
		"--delete nodepool/shop/a":  "write KIND/NAME",
		"--delete sts//a":           "write KIND/NAME",
		"--delete cj/a/b/c":         "write KIND/NAME",
		"--delete deploy/web -f -":  "Deployment default/web is both in <stdin>:1 and in --delete",
		"--lose-zone use1-az9":      `no zone "use1-az9": it has us-east-1a (use1-az1), us-east-1b (use1-az2) and us-east-1c (use1-az4)`,
		"--lose-zone= --scale 2x":   "--lose-zone is empty",
		"--scale= -f -":             "--scale is empty",
		"--scale 0x":                "give a factor above 0",
		"--scale -2x":               "give a factor above 0",
		"--scale NaN":               "give a factor above 0",
		"--scale 300%":              "give a factor above 0",
		"--scale 99999999999999999": "more than 150000 pods",
	} {
		NewWithT(t).Expect(execute(t, shopCluster(), webManifest, strings.Fields("plan -n default "+args)...)).To(And(
			HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", ContainSubstring(want))), args)
	}
}

func TestASnapshotOfVersion1StillPlans(t *testing.T) {
	g, path := NewWithT(t), filepath.Join(t.TempDir(), "old.json")
	g.Expect(executeOnce(t, shopCluster(), "", "snapshot", path).Code).To(Equal(exitClean))
	file := lo.Must(snapshotfile.Read(path))
	g.Expect(json.Marshal(file)).NotTo(Or(ContainSubstring("SECRET"), ContainSubstring("web:1")))
	file.Version, file.Objects = 1, lo.OmitByKeys(file.Objects, []string{"HorizontalPodAutoscaler", "PriorityClass", "RuntimeClass"})
	file.Objects["Deployment"] = []json.RawMessage{lo.Must(yaml.YAMLToJSON([]byte(strings.NewReplacer(
		"{name: web}", "{name: web, namespace: shop}", `image: "web:1", env: [{name: TOKEN, value: SECRET}], `, "").Replace(webManifest))))}
	g.Expect(os.WriteFile(path, lo.Must(json.Marshal(file)), 0o600)).To(Succeed())

	words := inWords(executeOnce(t, nil, strings.Replace(webManifest, "replicas: 2", "replicas: 3", 1), "plan", "--from", path, "-n", "shop", "-o", "json", "-f", "-"))
	g.Expect(words).To(And(ContainElements("spec.replicas, 2 -> 3", "1 stranded", HavePrefix("An earlier release made the snapshot")), Not(ContainElement(ContainSubstring("differs")))))
}
