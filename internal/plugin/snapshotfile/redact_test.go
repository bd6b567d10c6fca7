package snapshotfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func save(t testing.TB, objects ...client.Object) *File {
	t.Helper()
	ctx, picture := cluster.Take(instancetypes.WithDefaults(t.Context()), cluster.Sources{Reader: snapshot.Of(objects...)})
	return lo.Must(Save(ctx, picture, "default"))
}

// plant fills every string under a value with a secret that names the field, as in <<spec.containers.args>>.
func plant(value reflect.Value, path string) {
	if value.Type() == reflect.TypeFor[runtime.RawExtension]() || value.Type() == reflect.TypeFor[metav1.FieldsV1]() {
		lo.Must0(json.Unmarshal([]byte(`{"f:metadata":{"f:annotations":{"f:<<`+path+`>>":{}}},"f:status":{"<<`+path+`>>":{}}}`), value.Addr().Interface()))
		return
	}
	switch value.Kind() {
	case reflect.String:
		value.SetString("<<" + path + ">>")
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		plant(value.Elem(), path)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		plant(value.Index(0), path)
	case reflect.Map:
		key, item := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		plant(key, path)
		plant(item, path)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, item)
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if tag, tagged := field.Tag.Lookup("json"); tagged && tag != "-" && field.Type != reflect.TypeFor[metav1.TypeMeta]() {
				name, _, _ := strings.Cut(tag, ",")
				plant(inner, strings.TrimSuffix(path+"."+name, "."))
			}
		}
	}
}

// testdata/kept.txt is all the text that a snapshot may hold. Read each line that a change adds to it.
func TestOnlyTheListedFieldsAreKept(t *testing.T) {
	g := NewWithT(t)
	objects := lo.Map(kinds, func(example runtime.Object, _ int) client.Object {
		object := example.DeepCopyObject().(client.Object)
		plant(reflect.ValueOf(object).Elem(), snapshot.KindOf(object).Kind)
		if event, isEvent := object.(*corev1.Event); isEvent {
			event.Reason = apis.ReasonNodeRemoved
		}
		if claim, isClaim := object.(*karpv1.NodeClaim); isClaim {
			lo.Must0(json.Unmarshal([]byte(`"720h"`), &claim.Spec.ExpireAfter))
		}
		if class, isClass := object.(*awsv1.EC2NodeClass); isClass {
			class.Spec.AMISelectorTerms[0].Alias = "al2023@latest"
		}
		object.GetAnnotations()[corev1.LastAppliedConfigAnnotation] = strings.Replace(string(lo.Must(json.Marshal(object))), `"spec":{`, `"spec":{"userdata":"<<unknown>>",`, 1)
		return object
	})
	// Karpenter's own container keeps a few variables.
	controller := lo.Must(lo.Find(objects, func(o client.Object) bool { return snapshot.KindOf(o).Kind == "Deployment" })).DeepCopyObject().(*appsv1.Deployment)
	controller.Name = "karpenter"
	controller.Spec.Template.Spec.Containers[0].Env = append(controller.Spec.Template.Spec.Containers[0].Env,
		corev1.EnvVar{Name: "KARPENTER_SERVICE", Value: "<<env>>"}, corev1.EnvVar{Name: "FEATURE_GATES", Value: "<<env>>"}, corev1.EnvVar{Name: "HTTPS_PROXY", Value: "<<env>>"})

	encoded := regexp.MustCompile(`\\+u003c`).ReplaceAllString(string(lo.Must(json.Marshal(save(t, append(objects, controller)...)))), "<")
	var kept []string
	for _, match := range regexp.MustCompile(`<<([\w.]+)`).FindAllStringSubmatch(encoded, -1) {
		g.Expect(match[1]).NotTo(MatchRegexp(`(?i)(^|\.)(env|args|command|userData|unknown|fieldsV1|parameters)\b`))
		g.Expect(match[1]).NotTo(MatchRegexp(`^\w+\.metadata\.annotations`))
		// A kind's own name, and the inside of what only says where a pod may go, would repeat hundreds of times.
		field := regexp.MustCompile(`^.*\.template\.(spec\.(?:[^t]|to|termin))|^Pod\.(spec)`).ReplaceAllString(match[1], "pod.$1$2")
		// spec.kubelet has fields of its own on only one line of Karpenter.
		field = regexp.MustCompile(`\.kubelet\..*`).ReplaceAllString(field, ".kubelet")
		kept = append(kept, strings.Join(lo.Slice(strings.Split(regexp.MustCompile(`^\w+\.metadata`).ReplaceAllString(field, "metadata"), "."), 0, 4), "."))
	}
	got := strings.Join(slices.Sorted(slices.Values(lo.Uniq(kept))), "\n") + "\n"
	if os.Getenv("UPDATE") != "" {
		g.Expect(os.WriteFile("testdata/kept.txt", []byte(got), 0o600)).To(Succeed())
	}
	g.Expect(strings.Fields(got)).To(ConsistOf(strings.Fields(string(lo.Must(os.ReadFile("testdata/kept.txt"))))))
}

func asText(object json.RawMessage) string { return string(object) }

func TestASecretIsNotKeptWhereItIsQuoted(t *testing.T) {
	g, f := NewWithT(t), fleettest.New(fleettest.Catalog())
	pool := f.Pool("main")
	pool.Spec.Template.Annotations = map[string]string{"token": "declared"}
	f.Node(pool, "a", "m5.large", fleettest.Zones[0]).Node.Annotations["token"] = "SECRET"
	f.Node(pool, "b", "m5.large", fleettest.Zones[0]).Node.Annotations["token"] = "declared"
	const denial = `denied by policy: A=SECRET, "--key=\"SECRET2\""`
	set := &appsv1.ReplicaSet{Name: "web", UID: "web", Status: appsv1.ReplicaSetStatus{Conditions: []appsv1.ReplicaSetCondition{{Message: denial}}}}
	set.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "A", Value: "SECRET"}}, Args: []string{`--key="SECRET2"`}}}
	refusal := func(uid types.UID) *corev1.Event {
		return &corev1.Event{Name: string(uid), Reason: failedCreate, Message: denial, InvolvedObject: corev1.ObjectReference{UID: uid}}
	}
	file := save(t, append(f.Objects, set, refusal("web"), refusal("gone"))...)
	g.Expect(json.Marshal(file)).NotTo(ContainSubstring("SECRET"))
	g.Expect(file.Objects["Event"]).To(ConsistOf(WithTransform(asText, ContainSubstring("denied by policy: A=withheld"))))
	g.Expect(file.Objects["Node"]).To(ContainElement(WithTransform(asText, ContainSubstring(`"token":"declared"`))))
}

// Karpenter's hash is quick to compute, and the difference between two needs nothing but the two texts.
func TestNoHashConfirmsAGuessAtUserData(t *testing.T) {
	g, f := NewWithT(t), fleettest.New(fleettest.Catalog())
	pool, hashes := f.Pool("main"), []string{}
	for i, edit := range []func(*awsv1.EC2NodeClassSpec){
		func(*awsv1.EC2NodeClassSpec) {},
		func(spec *awsv1.EC2NodeClassSpec) { spec.UserData = new("pin=1111") },
		func(spec *awsv1.EC2NodeClassSpec) { spec.UserData = new("pin=2222") },
		func(spec *awsv1.EC2NodeClassSpec) { spec.Role = "other" },
	} {
		f.EditClass(edit)
		m := f.Node(pool, fmt.Sprint("n", i), "m5.large", fleettest.Zones[0])
		hashes = append(hashes, f.Class.Annotations[awsv1.AnnotationEC2NodeClassHash])
		m.Claim.Annotations[apis.ClassRecordAnnotation] = nodecause.RecordOf(f.Class, hashes[i]).String()
		m.Node.Annotations = maps.Clone(m.Claim.Annotations)
	}
	file := save(t, f.Objects...)
	encoded := string(lo.Must(json.Marshal(file)))
	for _, secret := range append(hashes, "pin=", `\"userData\":\"`+nodecause.RecordOf(f.Class, "").Fields["userData"]) {
		g.Expect(encoded).NotTo(ContainSubstring(secret))
	}
	stored := lo.Map(lo.Must(lo.Must(file.Open()).Claims(t.Context())), func(claim *karpv1.NodeClaim, _ int) string {
		return claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
	})
	g.Expect(stored[:2]).To(HaveEach(apis.WithheldHash), "these had other user data")
	g.Expect(drift.JoinHashes(stored[2], stored[3])).To(Equal(drift.JoinHashes(hashes[2], hashes[3])), "to undo the last edit still ends a drift")
	g.Expect(save(t, f.Objects...).Objects["EC2NodeClass"]).NotTo(Equal(file.Objects["EC2NodeClass"]), "each file has its own salt")
}

func TestAStandInHasTheEffectsOfItsUserData(t *testing.T) {
	const flags = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: ['--register-with-taints=kept=a:NoSchedule,secret:NoSchedule']}}"
	for userData, alias := range map[string]string{
		"[settings.kubernetes]\nmax-pods = 9":                       "bottlerocket",
		"oops":                                                      "bottlerocket",
		"[settings]\n\n\n\nsecret\n":                                "bottlerocket",
		"[settings.kubernetes] max-pods = 9":                        "bottlerocket",
		"[settings.kubernetes]\nmax-pods = 'secret'":                "bottlerocket",
		"MIME-Version: 1.0 Content-Type: multipart/mixed; secret":   "al2023",
		"MIME-Version: 1.0\nContent-Type: text/plain\n\n--secret--": "al2",
		"#!/bin/bash\nsecret":                                       "al2023",
		"#!/bin/bash\nsecret ":                                      "al2",
		flags:                                                       "al2023",
	} {
		g, f := NewWithT(t), fleettest.New(fleettest.Catalog())
		f.EditClass(func(spec *awsv1.EC2NodeClassSpec) {
			spec.UserData, spec.AMISelectorTerms[0].Alias = &userData, alias+"@latest"
		})
		pool := f.Pool("main")
		pool.Spec.Template.Spec.Taints = templatetest.Taints("kept=a:NoSchedule", "lost:NoSchedule")
		effects := func(class *awsv1.EC2NodeClass) []any {
			line, folded, faulty := podcause.UserDataFault(class)
			suppressed, _ := nodetemplate.SuppressedTaints(class, pool)
			return []any{line, folded, faulty, suppressed, strings.Contains(*class.Spec.UserData, "max-pods")}
		}
		standIn := lo.Must(lo.Must(save(t, f.Objects...).Open()).Fleet(t.Context())).Classes[0]
		g.Expect(effects(standIn)).To(Equal(effects(f.Class)), userData)
		g.Expect(*standIn.Spec.UserData).NotTo(ContainSubstring("secret"))
	}
}

// BenchmarkOpen has 1,000 nodes and 30,000 pods, each with a name, a UID and a time of its own, and a whole region's prices.
func BenchmarkOpen(b *testing.B) {
	f := fleettest.Large(1000)
	pods := lo.FilterMap(f.Objects, func(object client.Object, _ int) (*corev1.Pod, bool) { pod, is := object.(*corev1.Pod); return pod, is })
	for i := len(pods); i < 30_000; i++ {
		pods = append(pods, pods[i%1000].DeepCopy())
		f.Objects = append(f.Objects, pods[i])
	}
	for _, pod := range pods {
		now := metav1.NewTime(time.Now().Add(-time.Duration(rand.Int64N(int64(100 * time.Hour)))))
		pod.Name, pod.UID, pod.CreationTimestamp, pod.Status.StartTime = pod.Name+"-"+utilrand.String(15), uuid.NewUUID(), now, &now
		pod.Labels = lo.Assign(pod.Labels, map[string]string{"pod-template-hash": pod.Labels["app"], "app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/version": "1.2.3"})
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(300))},
			corev1.Toleration{Key: corev1.TaintNodeUnreachable, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(300))})
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: "True", LastTransitionTime: now}, {Type: corev1.PodReady, Status: "True", LastTransitionTime: now}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", Resources: &pod.Spec.Containers[0].Resources, AllocatedResources: pod.Spec.Containers[0].Resources.Requests}}
	}
	file, path := save(b, f.Objects...), filepath.Join(b.TempDir(), "large.json.gz")
	for _, it := range lo.Must(fleettest.Catalog().InstanceTypes(instancetypes.WithDefaults(b.Context()), f.Class)) {
		for _, o := range it.Offerings {
			file.Prices.Rows = append(file.Prices.Rows, prices.Row{Offering: instancetypes.OfferingOf(it, o), Hourly: o.Price * rand.Float64(), Available: true})
		}
	}
	lo.Must0(file.Write(path))
	for b.Loop() {
		opened := lo.Must(Read(path))
		lo.Must(opened.Open())
		lo.Must(opened.Prices.List())
	}
	b.ReportMetric(float64(lo.Must(os.Stat(path)).Size())/1e6, "MB")
	b.ReportMetric(float64(len(file.Objects["Pod"])), "pods")
}
