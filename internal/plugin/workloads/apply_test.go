package workloads_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

func applied(written, live client.Object) client.Object {
	return workloads.Apply(snapshot.Content(written), written, live)[0]
}

func byKubectl(manifest client.Object, since ...string) client.Object {
	live := with(manifest, since...).DeepCopyObject().(client.Object)
	live.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: string(lo.Must(json.Marshal(manifest)))})
	return live
}

func writer(manager, operation, subresource, spec string) metav1.ManagedFieldsEntry {
	entry := metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationType(operation), Subresource: subresource, FieldsType: "FieldsV1"}
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(parse(`{"f:spec": `+spec+`}`))), &entry.FieldsV1))
	return entry
}

func writtenBy(o client.Object, writers ...metav1.ManagedFieldsEntry) client.Object {
	o = o.DeepCopyObject().(client.Object)
	o.SetManagedFields(writers)
	return o
}

const restarted = `{spec: {template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: today}}}}}`

func TestDefaultsAreNoChange(t *testing.T) {
	manifest := with(deployment, podSpec(`{serviceAccountName: web,
		containers: [{name: app, ports: [{containerPort: 80}], readinessProbe: {httpGet: {port: 80}}, resources: {requests: {memory: 1073741824}},
			env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]}, {name: tools, image: "host:5000/tools"}],
		volumes: [{name: scratch}, {name: token, projected: {sources: [{serviceAccountToken: {path: t}}]}}]}`))
	defaults := []string{restarted, `{spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}}}`, podSpec(`{
		dnsPolicy: ClusterFirst, restartPolicy: Always, schedulerName: default-scheduler, securityContext: {}, terminationGracePeriodSeconds: 30, serviceAccount: web,
		containers: [{name: app, imagePullPolicy: IfNotPresent, terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File,
			ports: [{containerPort: 80, protocol: TCP}], resources: {requests: {memory: 1Gi}},
			readinessProbe: {httpGet: {path: /, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3},
			env: [{name: NODE, valueFrom: {fieldRef: {apiVersion: v1}}}]}, {name: tools, imagePullPolicy: Always}],
		volumes: [{name: scratch, emptyDir: {}}, {name: token, projected: {defaultMode: 420, sources: [{serviceAccountToken: {path: t, expirationSeconds: 3600}}]}}]}`)}
	for name, live := range map[string]client.Object{"kubectl": byKubectl(manifest, defaults...), "no record": with(manifest, defaults...)} {
		g := NewWithT(t)
		g.Expect(workloads.SameTemplate(applied(manifest, live), live)).To(BeTrue(), name)
		g.Expect(workloads.Spec(applied(manifest, live))).NotTo(HaveKey("strategy"), name)
		for _, change := range []string{newImage, podSpec(`{containers: [{name: app, imagePullPolicy: Always}]}`), podSpec(`{containers: [{name: app, env: null}]}`)} {
			g.Expect(workloads.SameTemplate(applied(with(manifest, change), live), live)).To(BeFalse(), name+change)
		}
	}
}

func TestOnlyWhatTheAuthorOwnsAloneIsRemoved(t *testing.T) {
	live := with(deployment, podSpec(`{priorityClassName: gold, containers: [{name: app, env: [{name: MINE}, {name: THEIRS}]}]}`))
	written := with(deployment, podSpec(`{containers: [{name: app, env: [{name: NEW}]}]}`))
	env := func(name string) string {
		return `"f:containers": {'k:{"name":"app"}': {"f:env": {'k:{"name":"` + name + `"}': {".": {}, "f:name": {}}}}}`
	}
	mine, theirs := `{"f:selector": {}, "f:template": {"f:spec": {"f:priorityClassName": {}, `+env("MINE")+`}}}`, `{"f:template": {"f:spec": {`+env("THEIRS")+`}}}`
	for _, author := range []metav1.ManagedFieldsEntry{writer("helm", "Update", "", mine), writer("flux", "Apply", "", mine)} {
		outcomes := workloads.Apply(snapshot.Content(written), written, writtenBy(live, writer("kubectl-set", "Update", "", theirs), author))
		NewWithT(t).Expect(outcomes).To(ConsistOf(HaveField("Spec.Template.Spec", And(HaveField("PriorityClassName", ""),
			HaveField("Containers", ConsistOf(HaveField("Env", ConsistOf(corev1.EnvVar{Name: "NEW"}, corev1.EnvVar{Name: "THEIRS"}))))))), author.Manager)
	}
}

func TestReplicasAfterAnApply(t *testing.T) {
	without, grown := with(deployment, `{spec: {replicas: null}}`), `{spec: {replicas: 9}}`
	hpa := with(&autoscalingv2.HorizontalPodAutoscaler{}, `{spec: {minReplicas: 3, maxReplicas: 12}}`)
	owning, scaler := `{"f:selector": {}, "f:replicas": {}}`, writer("keda", "Update", "scale", `{"f:replicas": {}}`)
	for name, c := range map[string]struct {
		live, written client.Object
		hpa           *autoscalingv2.HorizontalPodAutoscaler
		want          int
		dips          bool
	}{
		"new":                                 {nil, without, nil, 1, false},
		"new, with an autoscaler":             {nil, without, hpa, 3, false},
		"never written":                       {byKubectl(without, grown), without, hpa, 9, false},
		"scaled by hand":                      {byKubectl(without, grown), without, nil, 9, false},
		"kubectl resets what it wrote":        {byKubectl(deployment), without, nil, 1, false},
		"and an autoscaler raises it":         {byKubectl(deployment, grown), without, hpa, 9, true},
		"Helm resets what it wrote":           {writtenBy(deployment, writer("helm", "Update", "", owning)), without, nil, 1, false},
		"server-side apply does too":          {writtenBy(deployment, writer("flux", "Apply", "", owning)), without, nil, 1, false},
		"unless another shares it":            {writtenBy(deployment, writer("flux", "Apply", "", owning), scaler), without, nil, 4, false},
		"an autoscaler seen by its writes":    {writtenBy(byKubectl(deployment, grown), scaler), without, nil, 9, true},
		"kubectl create is no record":         {writtenBy(deployment, writer("kubectl-create", "Update", "", owning)), without, nil, 4, false},
		"written in spite of an autoscaler":   {byKubectl(deployment, grown), deployment, hpa, 9, true},
		"above the autoscaler's maximum":      {deployment, with(deployment, `{spec: {replicas: 50}}`), hpa, 12, false},
		"none, which turns an autoscaler off": {deployment, with(deployment, `{spec: {replicas: 0}}`), hpa, 0, false},
	} {
		settled, note := workloads.Autoscaled(c.live, c.written, applied(c.written, c.live), c.hpa)
		NewWithT(t).Expect(lo.Must(workloads.Replicas(settled))).To(Equal(c.want), name)
		noted := note != ""
		NewWithT(t).Expect(noted).To(Equal(c.dips), name)
	}
}

func TestScalingRoundsUp(t *testing.T) {
	for factor, want := range map[float64]int{3: 150, 1.1: 55, 0.5: 25, 0.001: 1, 1.01: 51} {
		NewWithT(t).Expect(lo.Must(workloads.Replicas(workloads.Scaled(with(deployment, `{spec: {replicas: 50}}`), factor)))).To(Equal(want))
	}
}

func TestWhatTheAPIServerRefuses(t *testing.T) {
	claims := `{spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 1Gi}}}}]}}`
	storedSet := with(statefulSet, `{spec: {podManagementPolicy: OrderedReady, volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim,
		metadata: {name: data}, spec: {volumeMode: Filesystem, resources: {requests: {storage: 1Gi}}}, status: {phase: Pending}}]}}`)
	storedJob := with(job, `{spec: {parallelism: 1, completions: 1, completionMode: NonIndexed, selector: {matchLabels: {controller-uid: u}},
		template: {metadata: {labels: {controller-uid: u, job-name: web}}}}}`)
	for _, c := range []struct {
		live, written client.Object
		want          []string
	}{
		{storedSet, with(statefulSet, claims), nil},
		{storedSet, statefulSet, []string{"spec.volumeClaimTemplates"}},
		{storedJob, with(job, `{spec: {parallelism: 3}}`), nil},
		{storedJob, with(job, newImage, `{spec: {completions: 2}}`), []string{"spec.template", "spec.completions"}},
		{deployment, with(deployment, `{spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}}`), []string{"spec.selector"}},
		{nil, with(deployment, `{spec: {selector: {matchLabels: {a: b}}, replicas: -1}}`), []string{"spec.selector", "spec.replicas"}},
		{nil, with(deployment, `{spec: {strategy: {rollingUpdate: {maxSurge: lots}}}}`), []string{"spec.strategy.rollingUpdate.maxSurge"}},
		{nil, with(deployment, podSpec(`{containers: [{name: app, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]}`)), []string{"spec.template.spec.containers"}},
		{nil, workload("policy/v1", "PodDisruptionBudget", `minAvailable: 1, maxUnavailable: 1`), []string{"spec.maxUnavailable"}},
	} {
		faults := workloads.Validate(c.live, applied(c.written, c.live))
		NewWithT(t).Expect(lo.Map(faults, func(f workloads.Fault, _ int) string { return f.Field })).To(ConsistOf(c.want))
	}
}

func TestHooks(t *testing.T) {
	for annotation, want := range map[string][2]bool{
		`a: b`: {false, false}, `helm.sh/hook: test`: {true, false}, `helm.sh/hook: "pre-install,pre-upgrade"`: {false, true},
		`argocd.argoproj.io/hook: PreSync`: {false, true}, `argocd.argoproj.io/hook: SyncFail`: {true, false},
	} {
		skipped, recreated := workloads.Hook(with(job, `{metadata: {annotations: {`+annotation+`}}}`))
		NewWithT(t).Expect([2]bool{skipped, recreated}).To(Equal(want), annotation)
	}
}
