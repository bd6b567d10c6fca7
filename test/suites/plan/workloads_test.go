package plan_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// workloadsNamed leave as much as they can to the API server's defaults, and make no pod.
func workloadsNamed(name string) string {
	template := func(more string) string {
		return `template: {metadata: {labels: {app: NAME}}, spec: {` + more + `nodeSelector: {nowhere: "true"}, serviceAccountName: default,
    containers: [{name: app, image: "web:1", ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}], resources: {limits: {cpu: 0.5, memory: 1024Mi}},
      env: [{name: MODE, value: fast}, {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}],
      readinessProbe: {httpGet: {port: 80}}, livenessProbe: {grpc: {port: 81}}}], initContainers: [{name: init, image: busybox}],
    volumes: [{name: a, configMap: {name: a}}, {name: b, hostPath: {path: /b}}, {name: c, emptyDir: {}}, {name: d, secret: {secretName: d}},
      {name: e, projected: {sources: [{serviceAccountToken: {path: t}}, {downwardAPI: {items: [{path: p, fieldRef: {fieldPath: metadata.name}}]}}]}}]}}`
	}
	const selector, storage = "selector: {matchLabels: {app: NAME}}, ", "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	var manifests strings.Builder
	for _, o := range [][3]string{
		{"apps/v1", "Deployment", "replicas: 0, " + selector + template("")},
		{"apps/v1", "StatefulSet", "replicas: 0, volumeClaimTemplates: [{metadata: {name: data}, spec: " + storage + "}], " + selector + template("")},
		{"apps/v1", "DaemonSet", selector + template("")},
		{"batch/v1", "Job", "suspend: true, " + template("restartPolicy: Never, ")},
		{"batch/v1", "CronJob", `schedule: "@yearly", jobTemplate: {spec: {` + template("restartPolicy: Never, ") + "}}"},
		{"policy/v1", "PodDisruptionBudget", selector + "maxUnavailable: 1"},
	} {
		fmt.Fprintf(&manifests, "---\n{apiVersion: %s, kind: %s, metadata: {name: NAME, namespace: %s}, spec: {%s}}\n", o[0], o[1], Namespace, o[2])
	}
	return strings.ReplaceAll(manifests.String(), "NAME", name)
}

var _ = It("plan sees a workload's change, and none in the API server's defaults, whatever wrote it", Parity, func() {
	var all string
	for name, command := range map[string]string{"client": "apply", "server": "apply --server-side", "helm": "create --field-manager=helm", "created": "create"} {
		output, code := kubectl(workloadsNamed(name), append(strings.Fields(command), "-f", "-")...)
		Expect(code).To(BeZero(), output)
		output, code = kubectl("", "rollout", "restart", "-n", Namespace, "deploy/"+name)
		Expect(code).To(BeZero(), output)
		all += workloadsNamed(name)
	}
	DeferCleanup(func() {
		output, code := kubectl(all, "delete", "--wait=false", "-f", "-")
		Expect(code).To(BeZero(), output)
	})
	changes := func(manifests string, args []string) (planned struct{ Objects, Refused []any }) {
		output, _ := kubectl(manifests, append([]string{"plumbline", "plan", "-o", "json", "--as", PluginUser}, args...)...)
		Expect(json.Unmarshal([]byte(output), &planned)).To(Succeed())
		return planned
	}
	file := filepath.Join(GinkgoT().TempDir(), "cluster.json.gz")
	output, code := kubectl("", "plumbline", "snapshot", file)
	Expect(code).To(BeZero(), output)

	for _, args := range [][]string{{"-f", "-"}, {"-f", "-", "--from", file}} {
		Expect(changes(all, args)).To(And(HaveField("Objects", BeEmpty()), HaveField("Refused", BeEmpty())), "%v", args)
		for from, to := range map[string]string{"web:1": "web:2", "{name: MODE, value: fast}, ": ""} {
			Expect(changes(strings.ReplaceAll(all, from, to), args).Objects).To(HaveLen(4*5), "%s with %v", from, args)
		}
	}
})
