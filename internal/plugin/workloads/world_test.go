package workloads_test

import (
	"fmt"
	"reflect"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

const template = `template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "web:1"}]}}`

var (
	deployment  = workload("apps/v1", "Deployment", `replicas: 4, selector: {matchLabels: {app: web}}, `+template)
	statefulSet = workload("apps/v1", "StatefulSet", `replicas: 3, selector: {matchLabels: {app: web}}, `+template)
	daemonSet   = workload("apps/v1", "DaemonSet", `selector: {matchLabels: {app: web}}, `+template)
	job         = workload("batch/v1", "Job", template)
	cronJob     = workload("batch/v1", "CronJob", `jobTemplate: {spec: {parallelism: 2, `+template+`}}`)
)

const newImage = `{spec: {template: {spec: {containers: [{name: app, image: "web:2"}]}}}}`

func parse(text string) (content map[string]any) {
	lo.Must0(yaml.Unmarshal([]byte("---\n"+text), &content))
	return content
}

func workload(version, kind, spec string) client.Object {
	content := parse(fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: web, namespace: shop}, spec: {%s}}`, version, kind, spec))
	o := workloads.Blank(content, workloads.Kinds)
	lo.Must0(snapshot.Decode(content, o))
	return o
}

// with returns a copy after strategic merge patches.
func with[T client.Object](o T, patches ...string) T {
	for _, patch := range patches {
		patched := lo.Must(strategicpatch.StrategicMergePatch(lo.Must(json.Marshal(o)), lo.Must(json.Marshal(parse(patch))), o))
		o = reflect.New(reflect.TypeOf(o).Elem()).Interface().(T)
		lo.Must0(json.Unmarshal(patched, o))
	}
	return o
}

func podSpec(spec string) string { return `{spec: {template: {spec: ` + spec + `}}}` }

// running returns Ready pods NAME-0 and up of an owner, each on a node of its own, and newer than the one before.
func running(kind, owner string, count int) []*corev1.Pod {
	return lo.Times(count, func(i int) *corev1.Pod {
		pod := with(&corev1.Pod{}, fmt.Sprintf(`{metadata: {namespace: shop, name: %[2]s-%[3]d, labels: {app: web}, ownerReferences: [{kind: %[1]s, name: %[2]s, uid: owner, controller: true}]},
			spec: {nodeName: node-%[3]d, containers: [{name: app}]}, status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`, kind, owner, i))
		if pod.CreationTimestamp = metav1.NewTime(time.Unix(int64(1000+i), 0)); kind == "ReplicaSet" {
			pod.Labels["pod-template-hash"] = "abc"
		}
		return pod
	})
}

func replicas(count int) []*corev1.Pod { return running("ReplicaSet", "web-abc", count) }

func play(cluster workloads.Cluster, live, after client.Object) workloads.Effect {
	return lo.Must(workloads.NewControllers(cluster).Play(live, after))
}

func among(pods []*corev1.Pod) workloads.Cluster { return workloads.Cluster{Pods: pods} }

func names[T client.Object](objects []T) []string {
	return lo.Map(objects, func(o T, _ int) string { return o.GetName() })
}

func byKey[T client.Object](blank T, manifests ...string) map[types.NamespacedName]T {
	return lo.SliceToMap(manifests, func(manifest string) (types.NamespacedName, T) {
		o := with(blank, manifest)
		return client.ObjectKeyFromObject(o), o
	})
}
